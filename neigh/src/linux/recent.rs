//! The kernel's latest answers about routes, which a burst of new connections shares.

use std::time::Duration;

use clock::Instant;

use crate::{Flow, Metrics, Reason, Route};

/// Shorter than the first recheck after a notice, which must reach the kernel.
const LIFE: Duration = Duration::from_millis(1);
/// A connection asks with no source address, and then with one.
const KEPT: usize = 4;

pub(super) struct Answer {
    pub(super) flow: Flow,
    pub(super) route: Result<(Route, Metrics), Reason>,
    /// Whether flows with other ports may get another, once that has been asked.
    pub(super) ports_matter: Option<bool>,
    until: Instant,
}

impl Answer {
    pub(super) fn new(flow: Flow, route: Result<(Route, Metrics), Reason>, now: Instant) -> Self {
        Self { flow, route, ports_matter: None, until: now + LIFE }
    }
}

#[derive(Default)]
pub(super) struct RecentAnswers(Vec<Answer>);

impl RecentAnswers {
    pub(super) fn forget(&mut self) {
        self.0.clear();
    }

    /// Takes out the answer for a flow that differs at most in its ports.
    pub(super) fn take(&mut self, flow: &Flow, now: Instant) -> Option<Answer> {
        self.0.retain(|answer| now < answer.until);
        let index = self.0.iter().position(|it| without_ports(it.flow) == without_ports(*flow))?;
        Some(self.0.remove(index))
    }

    pub(super) fn keep(&mut self, answer: Answer) {
        self.0.truncate(KEPT - 1);
        self.0.insert(0, answer);
    }
}

fn without_ports(mut flow: Flow) -> Flow {
    flow.remote.set_port(0);
    Flow { local_port: 0, ..flow }
}
