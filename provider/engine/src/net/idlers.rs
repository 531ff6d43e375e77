//! Idle links that have yet to try a new path, served a few at a time.
//!
//! A frame costs many times as much as rewriting a header, so thousands at once would hold up the
//! other rewrites and every busy link.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use clock::Instant;
use smallvec::SmallVec;

use super::{Alarm, Link, Network};
use crate::Device;
use crate::sync::Mutex;

const GROUP: usize = 4;
const PAUSE: Duration = Duration::from_micros(200);

/// Its timer is set while the queue is not empty.
pub(super) struct Idlers {
    device: &'static Device,
    queue: Mutex<VecDeque<Weak<Link>>>,
}

impl Idlers {
    pub(super) fn new(device: &'static Device) -> Arc<Self> {
        Arc::new(Self { device, queue: Mutex::default() })
    }
}

impl Network {
    /// Has [`Link::try_path`] called soon.
    pub(super) fn line_up(&self, link: Weak<Link>, now: Instant) {
        let mut queue = self.idlers.queue.lock();
        queue.push_back(link);
        if queue.len() == 1 {
            self.set_timer(now, Arc::<Idlers>::downgrade(&self.idlers));
        }
    }
}

impl Alarm for Idlers {
    fn ring(&self, now: Instant) {
        let Some(network) = self.device.started_network() else { return };
        let mut queue = self.queue.lock();
        let count = queue.len().min(GROUP);
        let group: SmallVec<[_; GROUP]> = queue.drain(..count).collect();
        if !queue.is_empty() {
            network.set_timer(Instant::now() + PAUSE, Arc::<Self>::downgrade(&network.idlers));
        }
        drop(queue);
        group.iter().filter_map(Weak::upgrade).for_each(|link| link.try_path(now));
    }
}
