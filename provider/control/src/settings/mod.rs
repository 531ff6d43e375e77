//! The `UWARP_*` variables: one table drives parsing, help and the check of the manual.

mod values;

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use log::LevelFilter;

use crate::Transport;
use crate::faults::{FaultError, Faults};

const PREFIX: &str = "UWARP_";

/// What the device tells programs that it is. The wire is the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Adapter {
    /// An RNIC.
    #[default]
    Iwarp,
    /// A channel adapter on Ethernet.
    Roce,
}

/// Everything that a user can configure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// How much to log.
    pub log: LevelFilter,
    /// The file that takes the log in place of standard error.
    pub log_file: Option<PathBuf>,
    /// Ask the peer for MPA CRCs.
    pub crc: bool,
    /// Ask the peer for MPA markers.
    pub markers: bool,
    /// Offer FPDUs that span segments to another uwarp.
    pub large_fpdus: bool,
    /// Poll for a moment before sleeping on a completion channel, and in a ping-pong of Writes.
    pub spin: bool,
    /// Share a fanout group with other processes while idle, where there are many.
    pub fanout: bool,
    /// Raise `RDMA_CM_EVENT_ADDR_CHANGE` for every dst change.
    pub notify_dst: bool,
    /// How long a silent peer or a dead path is survived.
    pub timeout: Duration,
    /// The networks that peers may be in; empty admits all.
    pub allow: Vec<IpNet>,
    /// What the device reports itself as.
    pub adapter: Adapter,
    /// The one TCP to use, unless each connection is to get the one that suits it.
    pub transport: Option<Transport>,
    /// The faults to inject.
    pub faults: Faults,
    /// Refuse what a NIC would refuse, and report the mistakes that one would hide.
    pub strict: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            log: LevelFilter::Off,
            log_file: None,
            crc: true,
            markers: false,
            large_fpdus: true,
            spin: true,
            fanout: true,
            notify_dst: false,
            timeout: Duration::from_secs(75),
            allow: Vec::new(),
            adapter: Adapter::Iwarp,
            transport: None,
            faults: Faults::default(),
            strict: false,
        }
    }
}

/// One environment variable.
pub struct Setting {
    /// The variable's name.
    pub name: &'static str,
    /// The values that it takes, in words.
    pub values: &'static str,
    /// The value that has the same effect as leaving it unset.
    pub default: &'static str,
    /// What it does.
    pub help: &'static str,
    apply: Apply,
}

/// How a value is read.
enum Apply {
    /// From trimmed lower-case text, which is one of the setting's `values` or is not.
    Word(fn(&mut Settings, &str) -> Option<()>),
    /// From the value as it was given. An error says what is wrong with it.
    Exact(fn(&mut Settings, &OsStr) -> Result<(), String>),
}

/// Every setting.
pub const SETTINGS: &[Setting] = &[
    // It comes first, so that `UWARP_LOG` overrides the level that it implies.
    Setting {
        name: "UWARP_LOG_FILE",
        values: "a path, or none",
        default: "none",
        help: "Append the log to this file, with times; UWARP_LOG then defaults to info",
        apply: Apply::Exact(|settings, value| {
            settings.log_file = values::path(value);
            settings.log_file.iter().for_each(|_| settings.log = LevelFilter::Info);
            Ok(())
        }),
    },
    Setting {
        name: "UWARP_LOG",
        values: "off, error, warn, info, debug or trace",
        default: "off",
        help: "How much to log to standard error",
        apply: Apply::Word(|settings, text| values::level(text).map(|level| settings.log = level)),
    },
    Setting {
        name: "UWARP_CRC",
        values: "on or off",
        default: "on",
        help: "Ask for MPA CRCs; they are off only if the peer agrees",
        apply: Apply::Word(|settings, text| values::switch(text).map(|on| settings.crc = on)),
    },
    Setting {
        name: "UWARP_MARKERS",
        values: "on or off",
        default: "off",
        help: "Ask the peer to send MPA markers",
        apply: Apply::Word(|settings, text| values::switch(text).map(|on| settings.markers = on)),
    },
    Setting {
        name: "UWARP_LARGE_FPDUS",
        values: "on or off",
        default: "on",
        help: "Let an FPDU span TCP segments when the peer is also uwarp",
        apply: Apply::Word(|settings, text| {
            values::switch(text).map(|on| settings.large_fpdus = on)
        }),
    },
    Setting {
        name: "UWARP_SPIN",
        values: "on or off",
        default: "on",
        help: "Poll briefly for a completion event or a peer's Write, while they come quickly",
        apply: Apply::Word(|settings, text| values::switch(text).map(|on| settings.spin = on)),
    },
    Setting {
        name: "UWARP_FANOUT",
        values: "on or off",
        default: "on",
        help: "While idle among many processes, share a fanout group, which spares the host's other traffic",
        apply: Apply::Word(|settings, text| values::switch(text).map(|on| settings.fanout = on)),
    },
    Setting {
        name: "UWARP_NOTIFY",
        values: "dst or none",
        default: "none",
        help: "With dst, raise RDMA_CM_EVENT_ADDR_CHANGE for every change of path",
        apply: Apply::Word(|settings, text| {
            values::notify(text).map(|dst| settings.notify_dst = dst)
        }),
    },
    Setting {
        name: "UWARP_TIMEOUT",
        values: "a time from 100ms to 24h, such as 30, 1.5s or 2min",
        default: "75s",
        help: "How long a connection outlives a silent peer or a dead path",
        apply: Apply::Word(|settings, text| {
            values::timeout(text).map(|time| settings.timeout = time)
        }),
    },
    Setting {
        name: "UWARP_ALLOW",
        values: "any, or a list such as 192.0.2.0/24,2001:db8::1",
        default: "any",
        help: "The addresses that peers may have",
        apply: Apply::Word(|settings, text| {
            values::networks(text).map(|list| settings.allow = list)
        }),
    },
    Setting {
        name: "UWARP_AS",
        values: "iwarp or roce",
        default: "iwarp",
        help: "What the device reports itself as; it cannot talk to a real RoCE adapter",
        apply: Apply::Word(|settings, text| {
            values::adapter(text).map(|adapter| settings.adapter = adapter)
        }),
    },
    Setting {
        name: "UWARP_TRANSPORT",
        values: "auto, own or kernel",
        default: "auto",
        help: "Whose TCP carries connections; auto takes the kernel's where our own cannot serve",
        apply: Apply::Word(|settings, text| {
            values::transport(text).map(|only| settings.transport = only)
        }),
    },
    Setting {
        name: "UWARP_FAULTS",
        values: "none, or a list such as seed=7,loss=1%,delay=2ms,reset-after=1000,fail=reg_mr@3",
        default: "none",
        help: "The faults to inject, for testing a program",
        apply: Apply::Exact(|settings, value| {
            let faults = value.to_string_lossy().parse();
            settings.faults = faults.map_err(|error: FaultError| error.to_string())?;
            Ok(())
        }),
    },
    Setting {
        name: "UWARP_STRICT",
        values: "on or off",
        default: "off",
        help: "Fail where a NIC would, and report changed send buffers and leaked objects",
        apply: Apply::Word(|settings, text| values::switch(text).map(|on| settings.strict = on)),
    },
];

/// A variable with a value that it does not take.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name}={value:?} is not valid: {complaint}")]
pub struct SettingError {
    name: &'static str,
    value: String,
    complaint: String,
}

/// A `UWARP_*` variable that is not a setting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownName {
    name: String,
    nearest: &'static str,
}

impl fmt::Display for UnknownName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is not a setting and is ignored; the nearest is {}", self.name, self.nearest)
    }
}

impl Settings {
    /// Reads the process's environment. An empty variable counts as unset.
    pub fn from_env() -> Result<Self, SettingError> {
        Self::from_lookup(|name| std::env::var_os(name))
    }

    /// The `UWARP_*` variables in the process's environment that have no effect.
    pub fn unknown_names() -> Vec<UnknownName> {
        std::env::vars_os().filter_map(|(name, _)| unknown(&name.to_string_lossy())).collect()
    }

    /// Whether `UWARP_ALLOW` admits a peer. An IPv4-mapped address counts as IPv4.
    pub fn allows(&self, peer: IpAddr) -> bool {
        let peer = peer.to_canonical();
        self.allow.is_empty() || self.allow.iter().any(|network| network.contains(&peer))
    }

    fn from_lookup(lookup: impl Fn(&str) -> Option<OsString>) -> Result<Self, SettingError> {
        let mut settings = Self::default();
        for setting in SETTINGS {
            let Some(value) = lookup(setting.name) else { continue };
            let text = value.to_string_lossy().trim().to_ascii_lowercase();
            let outcome = match setting.apply {
                _ if text.is_empty() => Ok(()),
                Apply::Word(apply) => apply(&mut settings, &text)
                    .ok_or_else(|| format!("expected {}", setting.values)),
                Apply::Exact(apply) => apply(&mut settings, &value),
            };
            let value = value.to_string_lossy().into_owned();
            outcome.map_err(|complaint| SettingError { name: setting.name, value, complaint })?;
        }
        Ok(settings)
    }
}

fn unknown(name: &str) -> Option<UnknownName> {
    let upper = name.to_ascii_uppercase();
    let stem = upper.strip_prefix(PREFIX)?;
    let names = || SETTINGS.iter().map(|setting| setting.name);
    if names().any(|known| known == name) {
        return None;
    }
    let likeness = |known: &str| {
        let known = known.trim_start_matches(PREFIX);
        // A known name with more after it is a better guess than all but a slip of the keys.
        let least = if stem.starts_with(known) { 0.7 } else { 0.0 };
        strsim::normalized_damerau_levenshtein(stem, known).max(least)
    };
    let nearest = names().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    Some(UnknownName { name: name.to_owned(), nearest })
}

#[cfg(test)]
mod tests;
