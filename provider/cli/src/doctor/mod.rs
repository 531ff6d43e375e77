//! `uwarp doctor`: checks what uwarp needs of a machine, and gives a remedy for each fault.

mod faults;
mod firewall;
mod interfaces;
mod system;
mod transport;

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::process::ExitCode;

use anyhow::Result;
use control::Settings;
use lab::{Host, Pings, Uwarp};

use crate::programs;
use crate::run::check_log_file;
use crate::runtime::Runtime;
use crate::style::{BAD, CAUTION, GOOD};

/// The result of one check.
#[derive(Debug, PartialEq)]
enum Finding {
    Fine(String),
    /// uwarp works, but worse or not everywhere, or we could not tell.
    Warning {
        fact: String,
        remedy: String,
    },
    /// uwarp does not work.
    Failure {
        fact: String,
        remedy: String,
    },
}

impl Finding {
    fn warning(fact: impl ToString, remedy: impl ToString) -> Self {
        Self::Warning { fact: fact.to_string(), remedy: remedy.to_string() }
    }

    fn failure(fact: impl ToString, remedy: impl ToString) -> Self {
        Self::Failure { fact: fact.to_string(), remedy: remedy.to_string() }
    }
}

pub(crate) fn run() -> Result<ExitCode> {
    let mut healthy = true;
    let mut show = |subject, findings: Vec<Finding>| {
        for finding in findings {
            healthy &= !matches!(finding, Finding::Failure { .. });
            print(subject, &finding)?;
        }
        anyhow::Ok(healthy)
    };
    show("settings", settings())?;
    show("libraries", vec![libraries()])?;
    let wanted = Settings::from_env().ok().and_then(|settings| settings.transport);
    let fallback = transport::fallback(wanted);
    show("privilege", vec![transport::privilege(wanted, fallback)])?;
    show("faults", faults::check(&Settings::from_env().unwrap_or_default().faults, fallback))?;
    show("rdma-core", vec![system::rdma_core()])?;
    show("kernel", vec![system::kernel()])?;
    show("interface", interfaces::check(wanted))?;
    let ready = show("limits", vec![system::limits()])?;
    if fallback.is_some() {
        show("firewall", vec![Finding::Fine("it applies, as do NAT and IPsec".into())])?;
    } else {
        show("firewall", firewall::check())?;
        show("ipsec", vec![transport::ipsec(wanted)])?;
    }
    let untried = || Finding::warning("not tried", "mend the failures above");
    let healthy = show("transfer", vec![if ready { transfer() } else { untried() }])?;
    Ok(if healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print(subject: &str, finding: &Finding) -> Result<()> {
    let (style, verdict, fact, remedy) = match finding {
        Finding::Fine(fact) => (GOOD, "ok", fact, None),
        Finding::Warning { fact, remedy } => (CAUTION, "warn", fact, Some(remedy)),
        Finding::Failure { fact, remedy } => (BAD, "FAIL", fact, Some(remedy)),
    };
    let mut out = anstream::stdout();
    writeln!(out, "{style}{verdict:<5}{style:#}{subject:<11}{fact}")?;
    if let Some(remedy) = remedy {
        writeln!(out, "{:<16}remedy: {remedy}", "")?;
    }
    Ok(())
}

fn settings() -> Vec<Finding> {
    let values = match Settings::from_env() {
        Ok(settings) if settings == Settings::default() => Finding::Fine("the defaults".into()),
        Ok(_) => Finding::Fine("valid, and not all defaults".into()),
        Err(error) => Finding::failure(error, "correct it or unset it"),
    };
    let names = Settings::unknown_names().into_iter();
    let names = names.map(|name| Finding::warning(name, "rename it"));
    let log_file = Settings::from_env().ok().and_then(|settings| settings.log_file);
    let log_file = log_file.and_then(|path| check_log_file(&path).err());
    let log_file =
        log_file.map(|error| Finding::failure(format!("{error:#}"), "name another file"));
    [values].into_iter().chain(names).chain(log_file).collect()
}

fn libraries() -> Finding {
    match Runtime::prepare() {
        Ok(runtime) => Finding::Fine(runtime.dir().display().to_string()),
        Err(error) => Finding::failure(format!("{error:#}"), "do that, or install uwarp again"),
    }
}

/// Loopback meets this namespace's privileges and firewall, yet puts nothing on a real network.
fn transfer() -> Finding {
    if programs::find("rping").is_none() {
        return Finding::warning(
            "not tried, for lack of rping",
            "install the package rdmacm-utils",
        );
    }
    let attempt = || {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let pings = Pings { port, ..Pings::to(Ipv4Addr::LOCALHOST) };
        let uwarp = Uwarp::at(std::env::current_exe()?).with("UWARP_ALLOW", "127.0.0.1");
        let uwarp = uwarp.with("UWARP_FAULTS", "none");
        pings.run(&uwarp, &Host::here(), &Host::here()).map(|()| pings.count)
    };
    match attempt() {
        Ok(count) => Finding::Fine(format!("rping verified {count} pings over loopback")),
        Err(error) => Finding::failure(
            format!("{error:#}"),
            "check that lo is up and the warnings above; UWARP_LOG=debug shows each step",
        ),
    }
}
