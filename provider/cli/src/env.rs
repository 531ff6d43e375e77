//! `uwarp env`: prints what `uwarp run` would set.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use control::SETTINGS;

use crate::run::check_settings;
use crate::runtime::Runtime;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print a [Service] section in place of shell commands
    #[arg(long)]
    systemd: bool,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    check_settings()?;
    // A service does not inherit this shell's preloads.
    let preloads = std::env::var_os("LD_PRELOAD").filter(|_| !args.systemd);
    let settings = SETTINGS.iter().filter_map(|s| Some((s.name, std::env::var_os(s.name)?)));
    let variables: Vec<(&str, OsString)> =
        Runtime::prepare()?.variables(preloads).into_iter().chain(settings).collect();

    let mut out = io::stdout().lock();
    if args.systemd {
        writeln!(out, "[Service]\nAmbientCapabilities=CAP_NET_RAW")?;
    }
    for (name, value) in variables {
        let value = value.to_str().with_context(|| format!("{name} is not valid UTF-8"))?;
        if args.systemd {
            writeln!(out, "Environment=\"{name}={}\"", escape_for_systemd(value))?;
        } else {
            writeln!(out, "export {name}={}", shlex::try_quote(value)?)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn escape_for_systemd(value: &str) -> String {
    value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n").replace('%', "%%")
}
