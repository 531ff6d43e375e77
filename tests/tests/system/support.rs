//! Ways of running `uwarp` that several of these modules share.

use uwarp_tests::*;

/// Runs `uwarp ARGUMENTS` to its end in a host.
pub(crate) fn outcome_in(host: &Host, uwarp: &Uwarp, arguments: &str) -> Result<Outcome> {
    host.start(uwarp.command(arguments)?)?.finish()
}

/// Runs `uwarp ARGUMENTS` to its end in an empty network.
pub(crate) fn outcome(uwarp: &Uwarp, arguments: &str) -> Result<Outcome> {
    outcome_in(&Host::new("host")?, uwarp, arguments)
}

/// Runs `uwarp ARGUMENTS` in an empty network, where it must succeed.
pub(crate) fn output(uwarp: &Uwarp, arguments: &str) -> Result<String> {
    Host::new("host")?.start(uwarp.command(arguments)?)?.succeed()
}
