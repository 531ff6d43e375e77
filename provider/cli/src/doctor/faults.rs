//! The faults that are being injected, which are easily forgotten.

use control::Fallback;
use control::faults::{Faults, NO_LOSS_ON_KERNEL_SOCKETS};
use control::status::query_all;

use super::Finding;
use crate::status::{TIMEOUT, plain};

/// `faults` are those of this environment, and `fallback` says why it would use kernel sockets.
pub(super) fn check(faults: &Faults, fallback: Option<Fallback>) -> Vec<Finding> {
    let mut findings = Vec::new();
    if !faults.is_empty() {
        let fact = format!("UWARP_FAULTS injects {faults}");
        findings.push(Finding::warning(fact, "unset it when the test is over"));
    }
    if faults.has_loss() && fallback.is_some() {
        findings
            .push(Finding::warning("no connection will lose frames", NO_LOSS_ON_KERNEL_SOCKETS));
    }
    for answer in query_all(TIMEOUT).into_iter().flatten() {
        if let (pid, Some(list)) = (answer.pid, answer.report.ok().and_then(|it| it.faults)) {
            let fact = format!("process {pid} injects {}", plain(&list));
            findings.push(Finding::warning(fact, format!("`uwarp fault {pid} none` ends that")));
        }
    }
    findings
}
