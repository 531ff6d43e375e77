//! Measures the release build of uwarp beside its peers, in private networks.
//!
//! Each section returns [`Table`]s, which are printed as they come and then saved as Markdown,
//! JSON and SVG.

mod bulk;
mod bystanders;
mod delay;
mod detail;
mod guest;
mod kernel;
mod loss;
mod mpi;
mod paths;
mod probes;
mod race;
mod report;
mod roce;
mod samples;
mod scale;
mod selection;
mod servers;
mod tools;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::probes::Probe;
use crate::report::{Report, Table};
use crate::selection::Selection;

#[derive(Parser)]
#[command(about)]
struct Arguments {
    /// The sections to run [default: all]
    #[arg(value_delimiter = ',')]
    sections: Vec<Section>,
    /// Where to write each section's Markdown, JSON and SVG
    #[arg(long, default_value = "target/bench")]
    output: PathBuf,
    #[command(flatten)]
    selection: Selection,
    #[command(subcommand)]
    probe: Option<Probe>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Section {
    /// A server like Valkey that sleeps in epoll, against itself over TCP
    Servers,
    /// Open MPI, against itself over TCP
    Mpi,
    /// Large Writes against iperf3 at its best
    Bulk,
    /// Goodput on a path with a 20 ms round trip
    Delay,
    /// Latency beside 64 idle uwarp processes
    Bystanders,
    /// Stock perftest against UCX, iperf3 and kernel TCP
    Race,
    /// The same on kernel sockets
    Kernel,
    /// Tail latency, CPU use, sizes, queue pairs and threads
    Detail,
    /// Against kernel siw, in the QEMU guest
    Guest,
    /// As a RoCE adapter: UCX against itself over TCP, and perftest against Soft-RoCE
    Roce,
    /// Goodput under loss, and fairness at a bottleneck
    Loss,
    /// Thousands of connections: set-up, memory, latency and leaks
    Scale,
    /// Stalls when a route, a neighbour or an interface changes
    Paths,
}

impl Section {
    fn measure(self) -> Result<Vec<Table>> {
        match self {
            Self::Servers => servers::measure(),
            Self::Mpi => mpi::measure(),
            Self::Bulk => bulk::measure(),
            Self::Delay => delay::measure(),
            Self::Bystanders => bystanders::measure(),
            Self::Race => race::measure(),
            Self::Kernel => kernel::measure(),
            Self::Detail => detail::measure(),
            Self::Guest => guest::measure(),
            Self::Roce => roce::measure(),
            Self::Loss => loss::measure(),
            Self::Scale => scale::measure(),
            Self::Paths => paths::measure(),
        }
    }

    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }
}

/// Fails if a run failed. A missed goal only shows in its table, since speed depends on the host.
fn main() -> Result<ExitCode> {
    let Arguments { mut sections, output, selection, probe } = Arguments::parse();
    if let Some(probe) = probe {
        return probe.run().map(|()| ExitCode::SUCCESS);
    }
    lab::become_root()?;
    selection.choose();
    if sections.is_empty() {
        sections = Section::value_variants().to_vec();
    }
    let mut status = ExitCode::SUCCESS;
    for section in sections {
        let (name, start) = (section.name(), Instant::now());
        eprintln!("Measuring `{name}`");
        match section.measure().and_then(Report::new) {
            Ok(report) => {
                print!("\n{report}");
                report.save(&output, &name)?;
                let (took, stem) = (start.elapsed(), output.join(&name));
                eprintln!("Took {took:.0?}, and wrote {}.*\n", stem.display());
                if report.has_failures() {
                    status = ExitCode::FAILURE;
                }
            }
            Err(error) => {
                println!("Section `{name}` failed: {error:?}\n");
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}
