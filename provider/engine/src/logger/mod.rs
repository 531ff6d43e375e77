//! Writes log lines to standard error, or to the file that `UWARP_LOG_FILE` names.

mod file;

use std::fmt::Display;
use std::io::Write;

use control::Settings;
use log::{LevelFilter, Log, Metadata, Record};

struct Logger;

impl Log for Logger {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        let line = labelled(&record.level().as_str().to_lowercase(), record.args());
        if file::is_chosen() { file::append(&line) } else { to_stderr(&line) }
    }

    fn flush(&self) {}
}

pub(crate) fn start(settings: &Settings) {
    // A forked child has the parent's logger already.
    let _ = log::set_logger(&Logger);
    // A daemon may have cleared its environment since the log was started.
    if settings.log != LevelFilter::Off {
        log::set_max_level(settings.log);
    }
    if let Some(path) = &settings.log_file
        && let Err(error) = file::choose(path)
    {
        explain!("cannot append to {}: {error}; correct UWARP_LOG_FILE", path.display());
    }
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

/// Prints one line on standard error whatever the level, and records it in any log file.
pub(crate) fn say(message: impl Display) {
    to_stderr(&printable(&message));
    record(message);
}

/// Reports a mistake that `UWARP_STRICT` has caught. Scripts look for the prefix.
pub(crate) fn say_strictly(message: impl Display) {
    say(format_args!("strict: {message}"));
}

/// Like [`say`], for when standard error may have become one of the program's files.
pub(crate) fn record(message: impl Display) {
    file::append(&labelled("notice", message));
}

fn labelled(label: &str, message: impl Display) -> String {
    format!("[{}] {label}: {}", std::process::id(), printable(message))
}

/// No text in a message may start a line of its own, or steer a terminal.
fn printable(message: impl Display) -> String {
    let mut text = String::new();
    for character in message.to_string().chars() {
        match character.is_control() {
            true => text.extend(character.escape_default()),
            false => text.push(character),
        }
    }
    text
}

/// It is one write, so that threads do not interleave.
fn to_stderr(line: &str) {
    let _ = std::io::stderr().write_all(format!("uwarp: {line}\n").as_bytes());
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(super::printable("a\nb\x1b[2J 5 µs"), r"a\nb\u{1b}[2J 5 µs");
    }
}
