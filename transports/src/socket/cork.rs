//! `TCP_CORK` on the lanes that have a backlog, so that only whole segments leave.
//!
//! Nagle's algorithm and `MSG_MORE` both let every ACK push out a part-filled segment, and on a
//! short path the sender then spends most of its time on those.

use socket2::Socket;

use super::LaneQueue;
use crate::memory::Outbox;
use crate::{Error, Lane, Plan, Result};

pub(crate) struct Corks {
    allowed: bool,
    corked: Vec<bool>,
    /// Corked lanes that ran out of pieces. The caller has until its next `progress` to add more.
    ran_dry: LaneQueue,
    pub syscalls: u64,
}

impl Corks {
    pub fn new(plan: &Plan) -> Self {
        Self {
            allowed: !plan.low_latency,
            corked: vec![false; plan.lanes()],
            ran_dry: LaneQueue::new(plan.lanes()),
            syscalls: 0,
        }
    }

    pub fn allowed(&self) -> bool {
        self.allowed
    }

    /// The caller has more for the lane than its window holds.
    #[inline]
    pub fn backlog(&mut self, sockets: &[Socket], lane: Lane) -> Result<()> {
        self.set(sockets, lane, self.allowed)
    }

    #[inline]
    pub fn ran_dry(&mut self, lane: Lane) {
        if self.corked[lane] {
            self.ran_dry.push(lane);
        }
    }

    /// Sends the tails of the lanes that are still dry.
    #[inline]
    pub fn release_dry(&mut self, sockets: &[Socket], outbox: &Outbox) -> Result<()> {
        while let Some(lane) = self.ran_dry.pop() {
            if !outbox.has_unsent(lane) {
                self.set(sockets, lane, false)?;
            }
        }
        Ok(())
    }

    /// Sends every tail, and holds none back from now on.
    pub fn give_up(&mut self, sockets: &[Socket]) -> Result<()> {
        if std::mem::take(&mut self.allowed) {
            (0..sockets.len()).try_for_each(|lane| self.set(sockets, lane, false))?;
        }
        Ok(())
    }

    #[inline]
    fn set(&mut self, sockets: &[Socket], lane: Lane, corked: bool) -> Result<()> {
        if std::mem::replace(&mut self.corked[lane], corked) == corked {
            return Ok(());
        }
        self.syscalls += 1;
        sockets[lane].set_tcp_cork(corked).map_err(|e| Error::os("set TCP_CORK", e))
    }
}
