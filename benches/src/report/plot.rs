//! A bar for each ratio, on a logarithmic axis that starts from a tie.

use svg::Document;
use svg::node::element::{Line, Rectangle, Text};

use super::{Table, rounded};

const LABELS: f64 = 520.0;
const BARS: f64 = 400.0;
const MARGIN: f64 = 60.0;
const ROW: f64 = 24.0;
const AHEAD: &str = "#2b7bba";
const BEHIND: &str = "#d9662b";

/// Gives `None` if no row has a ratio.
pub(super) fn ratios(tables: &[Table]) -> Option<Document> {
    let rows = tables.iter().flat_map(|table| &table.rows);
    let rows: Vec<_> = rows.filter_map(|row| Some((row, row.peer.as_ref()?))).collect();
    let doublings = (rows.iter().filter_map(|(row, _)| row.ratio()))
        .flat_map(|ratio| [ratio.least.log2(), ratio.most.log2()])
        .filter(|doublings| doublings.is_finite());
    let low = doublings.clone().reduce(f64::min)?.floor().min(0.0);
    let high = doublings.reduce(f64::max)?.ceil().max(1.0);
    let x = |ratio: f64| LABELS + BARS * (ratio.log2().clamp(low, high) - low) / (high - low);
    let y = |row: usize| ROW * (row as f64 + 2.0);
    let (width, bottom) = (LABELS + BARS + MARGIN, y(rows.len()) - ROW / 2.0);

    let title = "How many times better uwarp is: the median, and the range of the rounds";
    let mut plot = Document::new()
        .set("viewBox", (0.0, 0.0, width, bottom + ROW))
        .set("font-family", "sans-serif")
        .set("font-size", 12)
        .add(Rectangle::new().set("width", "100%").set("height", "100%").set("fill", "white"))
        .add(text(title, (width / 2.0, ROW * 0.7), "middle").set("font-weight", "bold"));
    for tick in (low as i32..=high as i32).map(|power| 2f64.powi(power)) {
        let colour = if tick == 1.0 { "black" } else { "#ddd" };
        let label = if tick < 1.0 { format!("1/{}", tick.recip()) } else { format!("{tick}×") };
        plot = plot.add(line((x(tick), ROW * 1.5), (x(tick), bottom), colour));
        plot = plot.add(text(&label, (x(tick), bottom + ROW / 2.0), "middle"));
    }
    for (index, (row, peer)) in rows.into_iter().enumerate() {
        let label = format!("{}, against {}", row.work, peer.name).replace('`', "");
        let y = y(index);
        plot = plot.add(text(&label, (LABELS - 10.0, y), "end"));
        if let Some(ratio) = peer.ratio {
            let colour = if ratio.median < 1.0 { BEHIND } else { AHEAD };
            plot = plot
                .add(line((x(1.0), y), (x(ratio.median), y), colour).set("stroke-width", 14))
                .add(line((x(ratio.least), y), (x(ratio.most), y), "black"));
        }
        let figure = peer.ratio.map(|ratio| rounded(ratio.median) + "×").unwrap_or_default();
        let figure = if row.has_failures() { figure + " FAILED" } else { figure };
        let end = peer.ratio.map_or(1.0, |ratio| ratio.most.max(1.0));
        plot = plot.add(text(&figure, (x(end) + 6.0, y), "start"));
    }
    Some(plot)
}

fn line(from: (f64, f64), to: (f64, f64), colour: &str) -> Line {
    let ends = [("x1", from.0), ("y1", from.1), ("x2", to.0), ("y2", to.1)];
    let line = ends.into_iter().fold(Line::new(), |line, (name, at)| line.set(name, at.round()));
    line.set("stroke", colour)
}

fn text(words: &str, (x, y): (f64, f64), anchor: &str) -> Text {
    Text::new(words).set("x", x.round()).set("y", y.round() + 4.0).set("text-anchor", anchor)
}
