//! The terms that a device's settings give its connections.

use std::time::Duration;

use control::Settings;
use iwarp::{Policy, Revision};
use tcp_offload::{Config, Secret};

/// What all connections of a device are made with.
#[derive(Clone)]
pub(crate) struct Profile {
    pub(crate) tcp: Config,
    pub(crate) secret: Secret,
    pub(crate) mpa: Policy,
    /// The revision to offer first.
    pub(crate) revision: Revision,
}

impl Profile {
    pub(crate) fn new(settings: &Settings, secret: Secret, time_wait: Duration) -> Self {
        let &Settings { crc, markers, large_fpdus, timeout, .. } = settings;
        Self {
            tcp: Config { timeout, time_wait, ..Config::default() },
            secret,
            mpa: Policy { crc, markers, large_fpdus },
            revision: Revision::Two,
        }
    }
}
