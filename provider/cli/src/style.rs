//! Colours and messages. `anstream` drops the colours for pipes and under `NO_COLOR`.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};

pub(crate) const HEADING: Style = Style::new().bold().underline();
pub(crate) const STRONG: Style = Style::new().bold();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(crate) const CAUTION: Style = AnsiColor::Yellow.on_default().bold();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();

pub(crate) fn error(message: impl Display) {
    anstream::eprintln!("uwarp: {BAD}error:{BAD:#} {message}");
}

pub(crate) fn warning(message: impl Display) {
    anstream::eprintln!("uwarp: {CAUTION}warning:{CAUTION:#} {message}");
}
