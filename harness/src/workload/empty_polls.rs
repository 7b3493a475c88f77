//! The time that a spinning channel spends in polls that find nothing.
//!
//! Reading the clock takes longer than polling a completion queue, and a message that arrives
//! meanwhile waits. So a stretch of empty polls is timed after 1, 2, 4 and so on of them, and those
//! behind the last reading are taken to have lasted as long as the mean of the timed ones.

use std::time::{Duration, Instant};

const MOST_POLLS_PER_READING: u64 = 256;

#[derive(Debug, Default)]
pub(super) struct EmptyPolls {
    stretch: Option<Stretch>,
    /// Not counting the first of each stretch, whose start nobody noted.
    polls: u64,
    timed_polls: u64,
    timed: Duration,
}

#[derive(Debug)]
struct Stretch {
    last_reading: Instant,
    polls_per_reading: u64,
    polls_to_reading: u64,
}

impl EmptyPolls {
    #[inline]
    pub fn found_work(&mut self) {
        self.stretch = None;
    }

    #[inline]
    pub fn found_nothing(&mut self, clock: impl FnOnce() -> Instant) {
        let Some(stretch) = &mut self.stretch else {
            self.stretch = Some(Stretch::from_reading(clock(), 1));
            return;
        };
        self.polls += 1;
        stretch.polls_to_reading -= 1;
        if stretch.polls_to_reading == 0 {
            let now = clock();
            self.timed += now - stretch.last_reading;
            self.timed_polls += stretch.polls_per_reading;
            let next = (2 * stretch.polls_per_reading).min(MOST_POLLS_PER_READING);
            *stretch = Stretch::from_reading(now, next);
        }
    }

    /// On the wall clock.
    pub fn total(&self) -> Duration {
        self.timed.mul_f64(self.polls as f64 / self.timed_polls.max(1) as f64)
    }
}

impl Stretch {
    fn from_reading(last_reading: Instant, polls: u64) -> Self {
        Self { last_reading, polls_per_reading: polls, polls_to_reading: polls }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The total and the clock readings, for polls of 1 µs and work of 1 ms after each stretch.
    fn spin(stretches: &[u32]) -> (Duration, u32) {
        let (mut polls, mut now, mut readings) = (EmptyPolls::default(), Instant::now(), 0);
        for &length in stretches {
            for _ in 0..length {
                now += Duration::from_micros(1);
                polls.found_nothing(|| {
                    readings += 1;
                    now
                });
            }
            now += Duration::from_millis(1);
            polls.found_work();
        }
        (polls.total(), readings)
    }

    #[test]
    fn every_poll_but_the_first_of_a_stretch_counts_and_no_work_does() {
        for stretches in [&[][..], &[1, 1, 1], &[2], &[3, 7, 1, 0, 100], &[5000, 2]] {
            let expected_us = stretches.iter().map(|&n| u64::from(n).saturating_sub(1)).sum();
            let error = spin(stretches).0.abs_diff(Duration::from_micros(expected_us));
            assert!(error <= Duration::from_nanos(1), "{stretches:?} is off by {error:?}");
        }
    }

    #[test]
    fn a_long_stretch_seldom_reads_the_clock() {
        assert!(spin(&[100_000]).1 < 500);
    }
}
