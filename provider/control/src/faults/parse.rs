//! Reads a list of faults. Letter case and spaces around the words do not matter.

use std::fmt::Display;
use std::num::NonZeroU64;
use std::str::FromStr;
use std::time::Duration;

use nix::errno::Errno;

use super::{FailedCall, FailedRequest, Faults, Share};
use crate::{Verb, WcError};

/// A close that makes no progress for a second is aborted, and both ends may delay their frames.
const LONGEST_DELAY: Duration = Duration::from_millis(500);
/// A list has to fit in the datagram that `uwarp fault` sends.
const MOST_ITEMS: usize = 100;

/// An item of the list that cannot be understood.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("in the item {item:?}, {complaint}")]
pub struct FaultError {
    item: String,
    complaint: String,
}

type Parsed<T> = Result<T, String>;

impl FromStr for Faults {
    type Err = FaultError;

    fn from_str(list: &str) -> Result<Self, FaultError> {
        let (mut faults, mut seen) = (Self::default(), Vec::new());
        if matches!(&*list.trim().to_ascii_lowercase(), "none" | "off") {
            return Ok(faults);
        }
        for item in list.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let text = item.to_ascii_lowercase();
            let (name, value) = text.split_once('=').unwrap_or((&text, ""));
            let name = name.trim().replace('_', "-");
            let outcome = if seen.len() == MOST_ITEMS {
                Err(format!("the list passes its limit of {MOST_ITEMS} items"))
            } else if seen.contains(&name) && !matches!(&*name, "fail" | "error") {
                Err(format!("{name} is given a second time"))
            } else {
                faults.add(&name, value.trim())
            };
            outcome.map_err(|complaint| FaultError { item: item.into(), complaint })?;
            seen.push(name);
        }
        Ok(faults)
    }
}

impl Faults {
    fn add(&mut self, name: &str, value: &str) -> Parsed<()> {
        match name {
            "seed" => self.seed = value.parse().map_err(|_| "expected a whole number")?,
            "loss" => {
                self.loss = share(value).ok_or("expected from 0.0001% to 100%, with the %")?
            }
            "delay" => {
                self.delay = delay(value).ok_or("expected a time up to 500ms, such as 2ms")?
            }
            "reset-after" => self.reset_after = Some(count(value)?),
            "fail" => self.calls.push(call(value)?),
            "error" => self.requests.push(request(value)?),
            _ => return Err("expected seed, loss, delay, reset-after, fail or error".into()),
        }
        Ok(())
    }
}

fn count(text: &str) -> Parsed<NonZeroU64> {
    text.trim().parse().map_err(|_| "expected a count from 1 up".into())
}

fn share(text: &str) -> Option<Share> {
    let percent: f64 = text.strip_suffix('%')?.trim().parse().ok()?;
    let is_valid = percent == 0.0 || (1.0 / Share::PERCENT..=100.0).contains(&percent);
    is_valid.then(|| Share((percent * Share::PERCENT).round() as u32))
}

fn delay(text: &str) -> Option<Duration> {
    humantime::parse_duration(text).ok().filter(|&time| time <= LONGEST_DELAY)
}

fn call(text: &str) -> Parsed<FailedCall> {
    let (name, rest) = text.split_once('@').ok_or("expected VERB@N, such as reg_mr@3")?;
    let (nth, errno) = rest.split_once(':').unwrap_or((rest, "enomem"));
    let verb = by_name(Verb::ALL, name, &["ibv_", "rdma_"])?;
    match verb {
        Verb::PollCq | Verb::StartPoll | Verb::NextPoll | Verb::GetCmEvent => {
            Err(format!("{verb} cannot be failed, since timing decides how often it is called"))
        }
        Verb::CloseDevice | Verb::GetCqEvent | Verb::GetAsyncEvent => {
            Err(format!("{verb} cannot be failed, since libibverbs decides its result"))
        }
        _ => Ok(FailedCall { verb, nth: count(nth)?, errno: errno_named(errno.trim())? }),
    }
}

fn errno_named(name: &str) -> Parsed<Errno> {
    // No program ever sees `ERESTART`, which asks for the call to be made again.
    let mut known = (1..=Errno::EHWPOISON as i32).map(Errno::from_raw);
    known
        .find(|errno| format!("{errno:?}").eq_ignore_ascii_case(name))
        .filter(|errno| !matches!(errno, Errno::UnknownErrno | Errno::ERESTART))
        .ok_or_else(|| "expected the name of an errno, such as EINVAL".into())
}

fn request(text: &str) -> Parsed<FailedRequest> {
    let (name, nth) = text.split_once('@').ok_or("expected STATUS@N, such as rem_access_err@3")?;
    Ok(FailedRequest { status: by_name(WcError::ALL, name, &["ibv_wc_"])?, nth: count(nth)? })
}

/// Finds a value by its C name, which may lack its prefix.
fn by_name<T: Copy + Display>(all: &[T], name: &str, prefixes: &[&str]) -> Parsed<T> {
    let stem = |name: &str| {
        let name = name.trim().to_ascii_lowercase();
        prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(&name).to_owned()
    };
    let distance = |known: &&T| strsim::damerau_levenshtein(&stem(name), &stem(&known.to_string()));
    let nearest = all.iter().min_by_key(distance).ok_or("nothing has a name")?;
    match distance(&nearest) {
        0 => Ok(*nearest),
        _ => Err(format!("{name:?} is unknown; the nearest is {}", stem(&nearest.to_string()))),
    }
}
