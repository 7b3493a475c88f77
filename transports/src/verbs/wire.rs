//! The counts that ride on work requests: to the peer in the immediate, and back to us in the id.

use crate::Lane;

/// What a message tells the peer, each count since the message before.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Notice {
    /// Pieces that are now ready to be read.
    pub offered: u32,
    /// Pieces that were delivered, so that their slots are free again.
    pub credits: u32,
}

impl Notice {
    #[inline]
    pub(super) fn to_immediate(self) -> u32 {
        (self.offered << 16 | self.credits).to_be()
    }

    #[inline]
    pub(super) fn from_immediate(immediate: u32) -> Self {
        let bits = u32::from_be(immediate);
        Self { offered: bits >> 16, credits: bits & 0xffff }
    }
}

/// What a completion stands for. A send queue completes in order, so a signalled request also
/// vouches for the unsignalled ones before it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Receipt {
    /// Send-queue entries that are free again. Zero marks a receive.
    pub requests: u32,
    /// Those of them that carried a piece.
    pub pieces: u32,
}

impl Receipt {
    #[inline]
    pub(super) fn to_id(self, lane: Lane) -> u64 {
        (lane as u64) << 32 | u64::from(self.requests << 16 | self.pieces)
    }

    #[inline]
    pub(super) fn from_id(id: u64) -> (Lane, Self) {
        let bits = id as u32;
        ((id >> 32) as Lane, Self { requests: bits >> 16, pieces: bits & 0xffff })
    }
}
