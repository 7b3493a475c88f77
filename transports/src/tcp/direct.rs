//! One lane, with no readiness calls: the send or the receive itself does the waiting.

use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::engine::Path;
use super::sender::Sender;
use super::{Budget, Step};
use crate::memory::Deliver;
use crate::socket::Endpoint;
use crate::{Lane, Result, Wait, sys};

const LANE: Lane = 0;
/// The socket's timeouts. Any other wait goes through `poll`.
const TICK: Duration = match Wait::TICK {
    Wait::AtMost(tick) => tick,
    Wait::Poll => unreachable!(),
};

pub(super) struct Direct {
    receives: bool,
    /// The last pass sent without receiving, so this one must receive.
    owes_receive: bool,
}

impl Direct {
    pub fn new(end: &Endpoint) -> Result<Self> {
        end.configure("set socket timeouts", |socket| {
            socket.set_nonblocking(false)?;
            socket.set_read_timeout(Some(TICK))?;
            socket.set_write_timeout(Some(TICK))
        })?;
        Ok(Self { receives: end.plan.peer_of(LANE).receives, owes_receive: false })
    }

    #[inline]
    pub fn progress<S: Sender>(
        &mut self,
        path: &mut Path<S>,
        patience: Duration,
        deliver: Deliver,
    ) -> Result<bool> {
        let sending = path.end.outbox.has_unsent(LANE);
        // Blocking in one direction while the other has work would deadlock two such ends.
        let may_block = patience == TICK && sending != self.receives;
        let advanced = self.pass(path, may_block, deliver)?;
        // A send or receive would have met a close. Without either, only `poll` can.
        let tried = sending || self.receives;
        if advanced || may_block || (patience.is_zero() && tried) {
            return Ok(advanced);
        }
        let mut events = PollFlags::RDHUP;
        events.set(PollFlags::IN, self.receives);
        events.set(PollFlags::OUT, sending);
        path.end.syscalls += 1;
        let mut fds = [PollFd::new(&path.end.sockets[LANE], events)];
        if !sys::poll(&mut fds, patience)? {
            return Ok(false);
        }
        if !self.receives && fds[0].revents() != PollFlags::OUT {
            return Err(path.end.hung_up(LANE));
        }
        self.pass(path, false, deliver)
    }

    /// Sends, then receives. Only the first call may block.
    #[inline]
    fn pass<S: Sender>(
        &mut self,
        path: &mut Path<S>,
        may_block: bool,
        deliver: Deliver,
    ) -> Result<bool> {
        let Path { end, sender, receiver } = path;
        let sent = repeat(may_block, |may_block| match end.outbox.ready(LANE, 0) {
            Some(piece) => sender.send(end, LANE, piece, may_block),
            None => Ok(Step::Starved),
        })?;
        // A request that has only just left has no reply yet, so looking would waste a call.
        let awaits_reply = sent && end.plan.low_latency && !end.outbox.has_unsent(LANE);
        self.owes_receive = awaits_reply && !self.owes_receive;
        if !self.receives || self.owes_receive {
            return Ok(sent);
        }
        Ok(sent | repeat(may_block, |may_block| receiver.receive(end, LANE, may_block, deliver))?)
    }
}

/// Repeats a call while it moves all that it asks for, and returns whether anything moved.
#[inline]
fn repeat(may_block: bool, mut call: impl FnMut(bool) -> Result<Step>) -> Result<bool> {
    let (mut budget, mut moved) = (Budget::LANE, false);
    while budget.remains() {
        match call(may_block && !moved)? {
            Step::Moved(bytes) => budget.spend(bytes),
            Step::Short(_) => return Ok(true),
            Step::Blocked | Step::Starved => break,
        }
        moved = true;
    }
    Ok(moved)
}
