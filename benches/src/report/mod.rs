//! A section's results, and the files that they go to.

mod markdown;
mod plot;
mod row;

use std::path::Path;
use std::{fs, thread};

use anyhow::Result;
pub(crate) use row::{Goal, Row, Unit};
use serde::Serialize;

/// Rows that share a method.
#[derive(Debug, Serialize)]
pub(crate) struct Table {
    pub(crate) title: &'static str,
    /// How the figures were taken, and what a reader must know to judge them.
    pub(crate) method: String,
    pub(crate) rows: Vec<Row>,
}

/// Displays as Markdown, with columns padded for a terminal.
#[derive(Debug, Serialize)]
pub(crate) struct Report {
    machine: String,
    tables: Vec<Table>,
}

impl Report {
    pub(crate) fn new(tables: Vec<Table>) -> Result<Self> {
        let processors = fs::read_to_string("/proc/cpuinfo")?;
        let model = processors.lines().find_map(|line| line.strip_prefix("model name\t: "));
        let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
        let machine = format!(
            "{}, {} cores, Linux {}",
            model.unwrap_or(std::env::consts::ARCH),
            thread::available_parallelism()?,
            kernel.trim()
        );
        Ok(Self { machine, tables })
    }

    pub(crate) fn has_failures(&self) -> bool {
        self.tables.iter().flat_map(|table| &table.rows).any(Row::has_failures)
    }

    /// Writes `NAME.md`, `NAME.json` and, if any row has a ratio, `NAME.svg`.
    pub(crate) fn save(&self, directory: &Path, name: &str) -> Result<()> {
        fs::create_dir_all(directory)?;
        let file = |extension| directory.join(name).with_extension(extension);
        fs::write(file("md"), self.to_string())?;
        fs::write(file("json"), serde_json::to_string_pretty(self)?)?;
        plot::ratios(&self.tables).map(|plot| svg::save(file("svg"), &plot)).transpose()?;
        Ok(())
    }
}

/// Three significant digits, or all of those before the point.
fn rounded(value: f64) -> String {
    let magnitude = if value == 0.0 { 2.0 } else { value.abs().log10().floor() };
    format!("{value:.*}", (2.0 - magnitude).clamp(0.0, 6.0) as usize)
}
