//! When the background thread parks, and for how long.
//!
//! Work waits for a park's length if the polling stops. But each look takes a pinned caller's core,
//! for tens of microseconds in a virtual machine, so parks grow while the polling lasts.
//!
//! A program may poll a little and then spin on memory, which only the thread can now change. Each
//! of its round trips would take a whole park. So when work has twice been left waiting, the thread
//! refuses to park for a while.

use std::time::Duration;

use clock::Instant;

use super::ownership::Role;

/// The first park is short, since a caller who has only just begun to poll may soon stop.
const SHORTEST: Duration = Duration::from_micros(60);
/// Parks double up to this.
const USUAL: Duration = Duration::from_millis(1);
/// A park longer than `USUAL` is at most one in so many parts of the time spent polling.
const SHARE: u32 = 16;
pub(crate) const LONGEST_PARK: Duration = Duration::from_millis(4);

/// A refusal to park doubles between these, unless callers have polled for `STEADY` since the last.
const SHORTEST_REFUSAL: Duration = Duration::from_micros(500);
const LONGEST_REFUSAL: Duration = Duration::from_millis(8);
const STEADY: Duration = Duration::from_millis(16);

/// What the thread sees when it chooses its role.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Survey {
    /// Callers spin, and have come since the last survey.
    pub(crate) callers_came: bool,
    /// A caller sleeps on the port.
    pub(crate) watched: bool,
    /// Frames or connections wait for a turn, and no caller has polled since this time.
    pub(crate) unattended_since: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Park {
    until: Instant,
    length: Duration,
    /// When the first of this run of parks began.
    since: Instant,
    /// The park before this one left work waiting.
    after_neglect: bool,
}

#[derive(Default)]
pub(crate) struct Parking {
    park: Option<Park>,
    /// When a park last ended with work waiting. The next may begin a moment later.
    neglected_at: Option<Instant>,
    refusal: Duration,
    refuses_until: Option<Instant>,
}

impl Parking {
    /// When the present park ends.
    pub(crate) fn parked_until(&self) -> Option<Instant> {
        self.park.map(|park| park.until)
    }

    /// When the thread is willing to park again, if it is not now.
    pub(crate) fn refuses_until(&self) -> Option<Instant> {
        self.refuses_until
    }

    /// Ends the run of parks.
    pub(crate) fn unpark(&mut self) {
        self.park = None;
    }

    /// The role to take at the end of a park, or at any time outside one.
    pub(crate) fn choose(&mut self, survey: Survey, now: Instant) -> Role {
        let last = self.park.take();
        let neglected = last
            .zip(survey.unattended_since)
            .is_some_and(|(park, since)| since + park.length / 2 < park.until);
        if last.is_some() {
            self.neglected_at = neglected.then_some(now);
        }
        if let Some(park) = last.filter(|park| neglected && park.after_neglect) {
            let doubled = if now - park.since < STEADY { 2 * self.refusal } else { Duration::ZERO };
            self.refusal = doubled.clamp(SHORTEST_REFUSAL, LONGEST_REFUSAL);
            self.refuses_until = Some(now + self.refusal);
        }
        self.refuses_until.take_if(|until| *until <= now);
        if !survey.callers_came || self.refuses_until.is_some() {
            return if survey.watched { Role::Standby } else { Role::Active };
        }
        let since = last.map_or(now, |park| park.since);
        let longest = ((now - since) / SHARE).clamp(USUAL, LONGEST_PARK);
        let length = last.map_or(SHORTEST, |park| (2 * park.length).min(longest));
        let after_neglect = self.neglected_at.is_some_and(|at| now < at + SHORTEST);
        self.park = Some(Park { until: now + length, length, since, after_neglect });
        Role::Parked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLLING: Survey = Survey { callers_came: true, watched: false, unattended_since: None };

    /// Goes from park to park for `time`, and returns the start of the last.
    fn poll_for(parking: &mut Parking, start: Instant, time: Duration) -> Instant {
        let mut now = start;
        loop {
            assert_eq!(parking.choose(POLLING, now), Role::Parked);
            match parking.parked_until() {
                Some(until) if until <= start + time => now = until,
                _ => return now,
            }
        }
    }

    #[test]
    fn only_a_long_run_of_polling_earns_a_long_park() {
        let length_after = |milliseconds| {
            let mut parking = Parking::default();
            let now = poll_for(&mut parking, Instant::now(), Duration::from_millis(milliseconds));
            parking.parked_until().map(|until| (until - now).as_micros())
        };
        assert_eq!([0, 10, 70, 5000].map(length_after), [60, 1000, 4000, 4000].map(Some));
    }

    #[test]
    fn the_thread_takes_over_when_callers_stay_away_unless_one_watches_the_port() {
        for (watched, role) in [(false, Role::Active), (true, Role::Standby)] {
            let mut parking = Parking::default();
            let now = poll_for(&mut parking, Instant::now(), USUAL);
            assert_eq!(parking.choose(Survey { watched, ..Survey::default() }, now + USUAL), role);
        }
    }

    #[test]
    fn a_program_that_polls_once_and_then_spins_on_memory_hardly_ever_waits_for_a_park() {
        let (mut parking, second) = (Parking::default(), Duration::from_secs(1));
        let start = poll_for(&mut parking, Instant::now(), second);
        let (mut now, mut parked) = (start, Duration::ZERO);
        while now < start + second {
            // It polls just after each look, and what it then waits for is left to the next.
            let survey = Survey { unattended_since: Some(now), ..POLLING };
            let until = parking.parked_until();
            parked += until.map_or(Duration::ZERO, |until| until - now);
            now = until.or(parking.refuses_until()).unwrap();
            parking.choose(survey, now);
        }
        assert!(parked < second / 25, "parked for {parked:?}");
    }

    #[test]
    fn a_short_pause_in_the_polling_does_not_end_a_run_of_parks() {
        let mut parking = Parking::default();
        poll_for(&mut parking, Instant::now(), STEADY);
        for _ in 0..10 {
            let now = parking.parked_until().unwrap();
            let survey = Survey { unattended_since: Some(now - USUAL / 4), ..POLLING };
            assert_eq!(parking.choose(survey, now), Role::Parked);
        }
    }
}
