//! The options that narrow a run, for tuning one row.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::OnceLock;

use clap::Args;

static CHOSEN: OnceLock<Selection> = OnceLock::new();

#[derive(Args, Default)]
pub(crate) struct Selection {
    /// In `servers` and `bulk`, measure only the rows whose names contain this
    #[arg(long)]
    row: Option<String>,
    /// How many rounds to run in `servers`, `mpi`, `bulk`, `delay` and `bystanders`
    #[arg(long)]
    rounds: Option<NonZeroUsize>,
    /// A folder with a `valkey-server` and a `valkey-benchmark` that speak RDMA, for `servers`
    #[arg(long)]
    pub(crate) valkey: Option<PathBuf>,
}

impl Selection {
    pub(crate) fn choose(self) {
        CHOSEN.get_or_init(|| self);
    }

    pub(crate) fn get() -> &'static Self {
        CHOSEN.get_or_init(Self::default)
    }
}

pub(crate) fn wants(row: &str) -> bool {
    Selection::get().row.as_ref().is_none_or(|text| row.contains(text))
}

pub(crate) fn rounds() -> usize {
    Selection::get().rounds.map_or(5, NonZeroUsize::get)
}
