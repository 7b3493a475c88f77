//! `SO_RCVLOWAT` on a stream's receiver, so that it is woken for a full read and not for each
//! segment. Whoever delivers the segment pays for the wake-up, and on loopback that is the sender.

use super::Endpoint;
use crate::{Error, Facts, Result, WaitMode, sys};

const MARK_BYTES: i32 = 256 << 10;

/// Raised while bytes flow. A wait that ends empty lowers it, so a tail is late by one wait at most.
pub(crate) struct LowWater {
    applies: bool,
    raised: bool,
    flushed: bool,
}

impl LowWater {
    /// With more lanes one wake-up serves several already, and more would lie uncounted.
    ///
    /// A zero-copy sender stands still until its pieces are acknowledged, and the kernel delays
    /// the ACK of a small segment by 40 ms while nobody reads it.
    pub fn new(end: &Endpoint) -> Self {
        let plan = &end.plan;
        let sleeps_on_one_stream = plan.lanes() == 1 && plan.wait == WaitMode::Block;
        let applies = sleeps_on_one_stream && !plan.low_latency && !plan.peer_of(0).sends;
        Self { applies: applies && !end.zero_copy, raised: false, flushed: false }
    }

    /// A receive that does not wait ignores the mark, and takes whatever little has come.
    #[inline]
    pub fn is_raised(&self) -> bool {
        self.raised
    }

    /// Takes the outcome of each `progress`.
    #[inline]
    pub fn follow(&mut self, end: &mut Endpoint, advanced: bool) -> Result<bool> {
        // A pass that could not sleep, because uploads were due, says nothing about the stream.
        let flows = advanced || (self.raised && end.inbox.longest_sleep().is_zero());
        let raise = self.applies && flows && !self.flushed;
        if std::mem::replace(&mut self.raised, raise) != raise {
            end.syscalls += 1;
            let bytes = if raise { MARK_BYTES } else { 1 };
            sys::set_int_option(&end.sockets[0], libc::SOL_SOCKET, libc::SO_RCVLOWAT, bytes)
                .map_err(|e| Error::os("set SO_RCVLOWAT", e))?;
        }
        Ok(advanced)
    }

    /// Lowers it for good, since the stream is about to end.
    pub fn flush(&mut self, end: &mut Endpoint) -> Result<()> {
        self.flushed = true;
        self.follow(end, false).map(drop)
    }

    pub fn describe(&self, facts: &mut Facts) {
        if self.applies {
            facts.settings.insert("rcvlowat".into(), MARK_BYTES.to_string());
        }
    }
}
