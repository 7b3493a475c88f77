//! Waiting for a plugin or a GPU, neither of which offers anything to sleep on.

use std::thread;
use std::time::{Duration, Instant};

use rustix::thread::{NanosleepRelativeResult, Timespec, nanosleep};

use crate::Wait;

/// Longer than a round trip in a data centre, so that naps do not add to its latency.
const POLLING: Duration = Duration::from_micros(100);
const NAP: Duration = Duration::from_micros(50);

/// The pauses of one call to `progress`.
pub(crate) struct Backoff {
    wait: Wait,
    idle_since: Option<Instant>,
}

impl Backoff {
    #[inline]
    pub(crate) fn new(wait: Wait) -> Self {
        Self { wait, idle_since: None }
    }

    /// Pauses after a poll that found nothing, and returns whether to poll again. It does not nap
    /// while something `is_imminent`.
    #[inline]
    pub(crate) fn pause(&mut self, is_imminent: bool) -> bool {
        let Wait::AtMost(limit) = self.wait else { return false };
        let idle = self.idle_since.get_or_insert_with(Instant::now).elapsed();
        if idle >= limit {
            return false;
        }
        if is_imminent || idle < POLLING {
            // A plugin's threads may share this core.
            thread::yield_now();
            return true;
        }
        let nap = Timespec { tv_sec: 0, tv_nsec: NAP.as_nanos() as _ };
        matches!(nanosleep(&nap), NanosleepRelativeResult::Ok)
    }

    /// For the settings of a row.
    pub(crate) fn describe() -> String {
        format!("polls for {} us then naps {} us at a time", POLLING.as_micros(), NAP.as_micros())
    }
}
