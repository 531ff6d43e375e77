//! The spellings that settings take. A parser of text gets it trimmed and in lower case.

use std::ffi::OsStr;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use log::LevelFilter;

use super::Adapter;
use crate::Transport;

const TIMEOUTS: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_hours(24);

pub(super) fn switch(text: &str) -> Option<bool> {
    match text {
        "on" | "1" | "true" | "yes" | "y" | "enable" | "enabled" => Some(true),
        "off" | "0" | "false" | "no" | "n" | "disable" | "disabled" | "none" => Some(false),
        _ => None,
    }
}

pub(super) fn level(text: &str) -> Option<LevelFilter> {
    match switch(text) {
        Some(true) => Some(LevelFilter::Info),
        Some(false) => Some(LevelFilter::Off),
        None if text == "warning" => Some(LevelFilter::Warn),
        None => text.parse().ok(),
    }
}

pub(super) fn path(value: &OsStr) -> Option<PathBuf> {
    let value = value.to_str().map_or(value, |text| text.trim().as_ref());
    (!value.eq_ignore_ascii_case("none")).then(|| value.into())
}

pub(super) fn notify(text: &str) -> Option<bool> {
    if text == "dst" { Some(true) } else { switch(text) }
}

pub(super) fn adapter(text: &str) -> Option<Adapter> {
    match text {
        "iwarp" => Some(Adapter::Iwarp),
        "roce" => Some(Adapter::Roce),
        _ => None,
    }
}

pub(super) fn transport(text: &str) -> Option<Option<Transport>> {
    match text {
        "auto" => Some(None),
        "own" => Some(Some(Transport::Own)),
        "kernel" => Some(Some(Transport::Kernel)),
        _ => None,
    }
}

/// A bare number counts seconds.
pub(super) fn timeout(text: &str) -> Option<Duration> {
    let time = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
        Err(_) => humantime::parse_duration(text).ok()?,
    };
    TIMEOUTS.contains(&time).then_some(time)
}

/// A list with no entry is refused, because a slip must not admit everyone.
pub(super) fn networks(text: &str) -> Option<Vec<IpNet>> {
    if matches!(text, "any" | "all") {
        return Some(Vec::new());
    }
    text.split(|c: char| c == ',' || c.is_whitespace())
        .filter(|item| !item.is_empty())
        .map(|item| item.parse().or_else(|_| item.parse::<IpAddr>().map(IpNet::from)).ok())
        .collect::<Option<Vec<_>>>()
        .filter(|list| !list.is_empty())
}
