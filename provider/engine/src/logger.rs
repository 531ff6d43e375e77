//! Writes log lines to standard error when `UWARP_LOG` asks for them.

use std::io::Write;

use log::{LevelFilter, Log, Metadata, Record};

struct Stderr;

impl Log for Stderr {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        let level = record.level().as_str().to_lowercase();
        say(format_args!("[{}] {level}: {}", std::process::id(), record.args()));
    }

    fn flush(&self) {}
}

pub(crate) fn start(level: LevelFilter) {
    // A forked child has the parent's logger already.
    let _ = log::set_logger(&Stderr);
    log::set_max_level(level);
}

/// Says why the program is about to fail, and what to do about it. Each place does so only once,
/// since programs try again.
macro_rules! explain {
    ($($message:tt)*) => {{
        static SAID: std::sync::Once = std::sync::Once::new();
        SAID.call_once(|| $crate::logger::say(format_args!($($message)*)));
    }};
}
pub(crate) use explain;

/// Prints one line whatever the level, in one write so that threads do not interleave.
pub(crate) fn say(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("uwarp: {message}\n").as_bytes());
}
