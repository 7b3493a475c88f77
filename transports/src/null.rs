//! A transport that does nothing, for measuring what its caller costs.

use std::time::Instant;

use crate::{
    Address, Backend, CopyRule, Counters, Delivery, Error, Facts, Fill, Lane, Memory, Plan, Result,
    Site, Transport, Wait,
};

/// Takes a window of pieces on each lane, and frees it at the next `progress`.
///
/// Nothing reaches a peer. A lane that sends and receives gets its own bytes back, and a lane
/// that only receives gets a window of full pieces at each `progress`.
#[derive(Clone, Copy, Debug)]
pub struct Null;

impl Backend for Null {
    fn name(&self) -> &'static str {
        "null"
    }

    fn probe(&self, _site: &Site) -> Result<String> {
        Ok("no device".into())
    }

    fn check(&self, plan: &Plan) -> Result<()> {
        if plan.inspect || plan.memory != Memory::Host {
            return Err(Error::unsupported("the null transport has no payload"));
        }
        Ok(())
    }

    fn open(&self, plan: &Plan) -> Result<(Box<dyn Transport>, Vec<Address>)> {
        self.check(plan)?;
        let lanes = (0..plan.lanes()).map(|lane| {
            let peer = plan.peer_of(lane);
            let invented_bytes =
                if peer.sends { 0 } else { plan.piece_bytes * plan.window as usize };
            NullLane { receives: peer.receives, invented_bytes, pieces: 0, bytes: 0 }
        });
        let engine = NullEngine { window: plan.window, lanes: lanes.collect() };
        Ok((Box::new(engine), vec![Address::new(); plan.peers.len()]))
    }
}

struct NullLane {
    receives: bool,
    invented_bytes: usize,
    pieces: u32,
    bytes: usize,
}

struct NullEngine {
    window: u32,
    lanes: Vec<NullLane>,
}

impl Transport for NullEngine {
    fn connect(&mut self, _peers: &[Address], _deadline: Instant) -> Result<()> {
        Ok(())
    }

    fn send(&mut self, lane: Lane, len: usize, count: u32, _: Option<Fill<'_>>) -> Result<u32> {
        let lane = &mut self.lanes[lane];
        let taken = count.min(self.window - lane.pieces);
        lane.pieces += taken;
        lane.bytes += len * taken as usize;
        Ok(taken)
    }

    fn progress(&mut self, _wait: Wait, deliver: &mut dyn FnMut(Delivery<'_>)) -> Result<bool> {
        let mut advanced = false;
        for (lane, state) in self.lanes.iter_mut().enumerate() {
            let len = std::mem::take(&mut state.bytes) + state.invented_bytes;
            advanced |= std::mem::take(&mut state.pieces) > 0;
            if state.receives && len > 0 {
                deliver(Delivery { lane, len, bytes: None });
                advanced = true;
            }
        }
        Ok(advanced)
    }

    fn quiesce(&mut self, _deadline: Instant) -> Result<()> {
        Ok(())
    }

    fn counters(&self) -> Counters {
        Counters { syscalls: Some(0), ..Counters::default() }
    }

    fn facts(&self) -> Facts {
        let never = CopyRule::Never;
        Facts { emulated: true, send_copy: never, receive_copy: never, ..Facts::default() }
    }
}
