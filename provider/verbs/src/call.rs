//! One call of a verb: its line in the log, any injected failure, and its result in the form that C expects.

use std::cell::Cell;
use std::ffi::c_int;
use std::fmt::{self, Display, Formatter};
use std::thread::LocalKey;

use control::Verb;
use control::faults::FailedCall;
use engine::Device;
use log::Level;

use crate::boundary::{Errno, Result, guard, guard_data_path, refusal, take_reason};

/// Describes a call by its verb and a format of its arguments. Those are read only for a line of
/// the log: before the call, or after one that has failed.
macro_rules! call {
    ($verb:ident) => {
        $crate::call::Call::new(control::Verb::$verb, |_| Ok(()))
    };
    ($verb:ident, $($arguments:tt)+) => {
        $crate::call::Call::new(control::Verb::$verb, move |out| write!(out, $($arguments)+))
    };
}
pub(crate) use call;

pub(crate) struct Call<A> {
    verb: Verb,
    arguments: A,
}

thread_local! {
    /// Those of the call that is under way, for the trace.
    static ARGUMENTS: Cell<Option<String>> = const { Cell::new(None) };
    static RESULT: Cell<Option<String>> = const { Cell::new(None) };
    static IS_SPARED: Cell<bool> = const { Cell::new(false) };
}

/// Runs verbs that we call ourselves, which no injected fault may fail.
pub(crate) fn spared(work: impl FnOnce()) {
    IS_SPARED.set(true);
    work();
    IS_SPARED.set(false);
}

#[cold]
fn injected(fault: FailedCall) -> Option<Errno> {
    (!IS_SPARED.get()).then(|| refusal(fault.errno as c_int, format_args!("injected by {fault}")))
}

/// Gives the trace the result of the call that is under way.
#[inline]
pub(crate) fn returns(result: impl Display) {
    #[cold]
    fn keep(result: impl Display) {
        let _ = RESULT.try_with(|kept| kept.set(Some(result.to_string())));
    }
    if log::max_level() == Level::Trace {
        keep(result);
    }
}

impl<A: Fn(&mut Formatter<'_>) -> fmt::Result + Copy> Call<A> {
    #[inline(always)]
    pub(crate) fn new(verb: Verb, arguments: A) -> Self {
        Self { verb, arguments }
    }

    /// Runs the body of the call, under a [`guard`].
    #[inline(always)]
    pub(crate) fn run<T>(self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        // Only the cold paths make a reference to the arguments, so the others need not store them.
        let Self { verb, arguments } = self;
        let call = move || {
            let is_logged = log::max_level() >= Level::Info;
            if is_logged {
                begin_line(verb, &fmt::from_fn(arguments));
            }
            let result = match Device::injected_failure(verb).and_then(injected) {
                Some(errno) => Err(errno),
                None => body(),
            };
            if is_logged {
                end_line(verb, &fmt::from_fn(arguments), result.as_ref().err().copied());
            }
            result
        };
        if is_data_path(verb) { guard_data_path(call) } else { guard(call) }
    }

    /// For a call that returns zero or an errno.
    #[inline(always)]
    pub(crate) fn status(self, body: impl FnOnce() -> Result<()>) -> c_int {
        self.run(body).map_or_else(|Errno(errno)| errno, |()| 0)
    }

    /// For a call that returns a number or a negated errno.
    #[inline(always)]
    pub(crate) fn count<T: From<c_int>>(self, body: impl FnOnce() -> Result<T>) -> T {
        self.run(body).unwrap_or_else(|Errno(errno)| T::from(-errno))
    }

    /// For a call that returns an object or null.
    pub(crate) fn pointer<T>(self, body: impl FnOnce() -> Result<*mut T>) -> *mut T {
        self.run(body).unwrap_or(std::ptr::null_mut())
    }
}

/// Takes the arguments for the trace, before the call can free them.
#[cold]
fn begin_line(verb: Verb, arguments: &dyn Display) {
    if log::max_level() == Level::Trace && !is_poll(verb) {
        let _ = ARGUMENTS.try_with(|kept| kept.set(Some(arguments.to_string())));
    }
}

#[cold]
fn end_line(verb: Verb, arguments: &dyn Display, failure: Option<Errno>) {
    let take = |kept: &'static LocalKey<Cell<Option<String>>>| kept.try_with(Cell::take).ok()?;
    let (traced, result, reason) = (take(&ARGUMENTS), take(&RESULT), take_reason(failure));
    // A call that has succeeded may have freed its arguments, unless it is a poll.
    let at_hand: &dyn Display = if failure.is_some() || is_poll(verb) { arguments } else { &"" };
    let arguments = traced.as_ref().map_or(at_hand, |text| text);
    match (failure, result) {
        (None, Some(result)) => log::trace!("{verb}({arguments}) = {result}"),
        (None, None) if is_poll(verb) => {}
        (None, None) => log::trace!("{verb}({arguments}) = 0"),
        // Only a refusal has a reason. Without one, there is just nothing to take yet.
        (Some(_), _) if is_poll(verb) && reason.is_none() => {}
        (Some(Errno(errno)), _) => {
            let errno = nix::errno::Errno::from_raw(errno);
            let reason = reason.as_deref().unwrap_or(errno.desc());
            log::info!("{verb}({arguments}) failed with {errno:?}: {reason}");
        }
    }
}

/// Programs call these in a loop, so one that finds nothing gets no line.
fn is_poll(verb: Verb) -> bool {
    matches!(verb, Verb::PollCq | Verb::StartPoll | Verb::NextPoll | Verb::GetCmEvent)
}

#[inline(always)]
fn is_data_path(verb: Verb) -> bool {
    use Verb::*;
    matches!(
        verb,
        PostSend
            | WrComplete
            | PostRecv
            | PostSrqRecv
            | PollCq
            | StartPoll
            | NextPoll
            | ReqNotifyCq
    )
}
