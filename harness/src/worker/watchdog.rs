//! Notices when traffic stands still. Only channels that receive are watched: a sender on a slow
//! link rightly waits for its socket buffer for many seconds.

use std::time::{Duration, Instant};

use wirecost_transports::{Error, Result};

use super::channel::Shared;

/// Traffic that stands still for this long is given up on.
pub const STALL_LIMIT: Duration = Duration::from_secs(5);
/// A window that holds a longer gap measures the outage, not the transport.
const GAP_LIMIT: Duration = Duration::from_millis(1500);
const GAP_WORTH_A_WARNING: Duration = Duration::from_millis(350);

pub const STALL_FIX: &str = "check the link, its MTU and any firewall between the hosts";

struct Watched {
    channel: usize,
    activity: u64,
    since: Instant,
}

pub struct Watchdog {
    shared: &'static Shared,
    watched: Vec<Watched>,
    /// The gap that pacing itself leaves.
    paced_gap: Duration,
    longest_gap_in_window: Duration,
}

impl Watchdog {
    pub fn start(shared: &'static Shared) -> Self {
        let receives = |channel: &usize| {
            let mut lanes = shared.plans[*channel].peers.iter().flat_map(|peer| &peer.incoming);
            lanes.any(|cadence| !cadence.is_empty())
        };
        let watch = |channel: usize| Watched { channel, activity: 0, since: Instant::now() };
        Self {
            shared,
            watched: (0..shared.plans.len()).filter(receives).map(watch).collect(),
            paced_gap: shared.role.paced_gap(),
            longest_gap_in_window: Duration::ZERO,
        }
    }

    pub fn look(&mut self, window_opened: Option<Instant>) -> Result<()> {
        let now = Instant::now();
        for watched in &mut self.watched {
            let tally = self.shared.board.tally(watched.channel);
            // A long request is a sign of life; paced sends go into a dead socket for minutes.
            let sent = if self.paced_gap.is_zero() { tally.sent_pieces() } else { 0 };
            let activity = tally.received_bytes().sum::<u64>() + sent;
            if activity != watched.activity {
                (watched.activity, watched.since) = (activity, now);
                continue;
            }
            let gap_from = |start: Instant| (now - start).saturating_sub(self.paced_gap);
            if gap_from(watched.since) > STALL_LIMIT {
                let cause = format!(
                    "stalled: no message completed on channel {}, where nothing arrived for {} s",
                    watched.channel,
                    (now - watched.since).as_secs()
                );
                return Err(Error::failed(cause).with_fix(STALL_FIX));
            }
            if let Some(opened) = window_opened {
                let gap = gap_from(watched.since.max(opened));
                self.longest_gap_in_window = self.longest_gap_in_window.max(gap);
            }
        }
        Ok(())
    }

    /// Fails a window that held an outage, and gives the warning for a shorter one.
    pub fn judge_window(&self) -> Result<Option<String>> {
        let gap = self.longest_gap_in_window;
        let words = format!("nothing arrived for {:.1} s of the window", gap.as_secs_f64());
        if gap > GAP_LIMIT {
            return Err(Error::failed(format!("stalled: {words}")).with_fix(STALL_FIX));
        }
        Ok((gap > GAP_WORTH_A_WARNING).then_some(words))
    }
}
