//! Tables as Markdown that also reads well in a terminal.

use std::fmt::{self, Display, Formatter};

use super::{Goal, Report, Row, Table, rounded};
use crate::samples::{Samples, Spread};

const HEADINGS: [&str; 7] = ["Work", "uwarp", "Peer", "Its figure", "Ratio", "Must", "Aim"];

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.tables.iter().try_for_each(|table| writeln!(f, "{table}"))?;
        writeln!(
            f,
            "Figures are medians, with the range of the rounds in brackets. A ratio above 1 is in \
             uwarp's favour. Measured on {}.\n",
            self.machine
        )
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "### {}\n\n{}\n", self.title, self.method)?;
        let body: Vec<_> = self.rows.iter().map(Row::cells).collect();
        let columns: Vec<(usize, usize)> = (0..HEADINGS.len())
            .filter_map(|column| {
                let widest = body.iter().map(|cells| cells[column].chars().count()).max()?;
                (widest > 0).then(|| (column, widest.max(HEADINGS[column].len())))
            })
            .collect();
        let mut line = |cell: &dyn Fn(usize, usize) -> String| {
            for &(column, width) in &columns {
                write!(f, "| {:width$} ", cell(column, width))?;
            }
            writeln!(f, "|")
        };
        line(&|column, _| HEADINGS[column].to_owned())?;
        line(&|_, width| "-".repeat(width))?;
        body.iter().try_for_each(|cells| line(&|column, _| cells[column].clone()))
    }
}

impl Row {
    fn cells(&self) -> [String; HEADINGS.len()] {
        let peer = self.peer.as_ref();
        [
            self.work.clone(),
            self.figure(&self.uwarp),
            peer.map(|peer| peer.name.clone()).unwrap_or_default(),
            peer.map(|peer| self.figure(&peer.samples)).unwrap_or_default(),
            self.ratio().map(|r| format!("{}×{}", rounded(r.median), range(r))).unwrap_or_default(),
            self.must.map(|goal| self.verdict(goal, "MISSED")).unwrap_or_default(),
            self.aim.map(|goal| self.verdict(goal, "short")).unwrap_or_default(),
        ]
    }

    fn figure(&self, samples: &Samples) -> String {
        let Some(spread) = samples.spread() else { return "FAILED".to_owned() };
        let mut text = format!("{} {}", rounded(spread.median), self.unit.symbol());
        if self.peer.is_none() {
            text += &range(spread);
        }
        match samples.failures() {
            0 => text,
            failures => format!("{text}, {failures} of {} FAILED", samples.rounds()),
        }
    }

    fn verdict(&self, goal: Goal, otherwise: &str) -> String {
        let bound = match goal {
            Goal::Times(ratio) => format!("{ratio}×"),
            Goal::AtMost(most) => format!("≤ {most}"),
            Goal::AtLeast(least) => format!("≥ {least}"),
            Goal::Between(least, most) => format!("{least}–{most}"),
        };
        format!("{bound}: {}", if self.meets(goal) { "met" } else { otherwise })
    }
}

fn range(Spread { least, most, .. }: Spread) -> String {
    if least == most { String::new() } else { format!(" ({}–{})", rounded(least), rounded(most)) }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;
    use crate::report::Unit;

    fn samples(values: &[f64]) -> Samples {
        values.iter().copied().map(Ok).collect()
    }

    #[test]
    fn the_ratio_is_the_median_of_each_rounds_ratio() {
        let row = Row::new("", Unit::MICROSECONDS, samples(&[1.0, 2.0, 4.0]))
            .beside("", samples(&[5.0, 2.0, 12.0]))
            .must(Goal::Times(3.0))
            .aim(Goal::Times(4.0));
        assert_eq!(row.cells()[4..], ["3.00× (1.00–5.00)", "3×: met", "4×: short"]);
    }

    #[test]
    fn a_failed_round_is_shown_and_misses_the_goal() {
        let runs = [Ok(7.0), Err(anyhow!("it hung"))].into_iter().collect();
        let row = Row::new("", Unit::MICROSECONDS, runs).must(Goal::AtMost(10.0));
        assert_eq!(row.cells()[1], "7.00 µs, 1 of 2 FAILED");
        assert_eq!(row.cells()[5], "≤ 10: MISSED");
    }
}
