//! The send buffers of a socket engine, and each lane's queue of pieces.
//!
//! A piece is *queued* by `push`, *ready* once its bytes are in host memory, *sent* once the kernel
//! has taken all of them, and *released* once it is sent and the kernel holds it no longer.

use std::collections::VecDeque;

use super::HostBuffer;
use super::host::SMALL_PAGE_BYTES;
use crate::{Counters, Error, Facts, Fill, Lane, Plan, Result};

const CACHE_LINE_BYTES: usize = 64;

/// What makes a released slot safe to fill with other bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refill {
    /// Nothing more: the kernel copied the piece, or said that it has let go.
    InPlace,
    /// New pages, because the kernel never says when it lets go of the old ones.
    FreshPages,
}

/// A piece's position in its lane. It wraps.
pub(crate) type PieceId = u32;

/// The bytes of a ready piece that the kernel has not taken yet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unsent {
    pub id: PieceId,
    /// Readable, and unchanged, until the piece is released.
    pub start: *const u8,
    pub len: usize,
}

struct Piece {
    offset: usize,
    len: usize,
    /// Zero-copy sends of this piece that await their notification.
    holds: u32,
}

#[derive(Default)]
struct Queue {
    /// Unreleased pieces, oldest first.
    pieces: VecDeque<Piece>,
    oldest: PieceId,
    sent_pieces: usize,
    /// How much the kernel has of the first piece that is not sent.
    partial_bytes: usize,
    /// The window, or zero for a lane that does not send.
    capacity: usize,
    /// Where the lane's own slots start, and which comes next, under `Plan::inspect`.
    slots_offset: usize,
    next_slot: usize,
}

impl Queue {
    #[inline]
    fn release(&mut self) {
        while self.sent_pieces > 0 && self.pieces[0].holds == 0 {
            self.pieces.pop_front();
            self.sent_pieces -= 1;
            self.oldest = self.oldest.wrapping_add(1);
        }
    }

    fn piece(&mut self, id: PieceId) -> &mut Piece {
        &mut self.pieces[id.wrapping_sub(self.oldest) as usize]
    }
}

pub(crate) struct Outbox {
    /// Absent when no lane sends.
    buffer: Option<HostBuffer>,
    queues: Vec<Queue>,
    piece_bytes: usize,
    /// The distance between exclusive slots. Absent when all lanes share an immutable payload.
    slot_bytes: Option<usize>,
    /// Where the next piece of the immutable payload starts.
    cursor: usize,
    refill: Refill,
    syscalls: u64,
}

impl Outbox {
    pub fn new(plan: &Plan, refill: Refill) -> Result<Self> {
        let window = plan.window as usize;
        let slot_bytes = plan.inspect.then(|| match refill {
            Refill::InPlace => padded(plan.piece_bytes),
            Refill::FreshPages => plan.piece_bytes.next_multiple_of(SMALL_PAGE_BYTES),
        });
        let mut queues: Vec<Queue> = (0..plan.lanes()).map(|_| Queue::default()).collect();
        let mut slots_bytes = 0;
        for (_, queue) in queues.iter_mut().enumerate().filter(|(l, _)| plan.peer_of(*l).sends) {
            queue.pieces.reserve_exact(window);
            queue.capacity = window;
            queue.slots_offset = slots_bytes;
            slots_bytes += window * slot_bytes.unwrap_or(0);
        }
        let bytes =
            if plan.inspect { slots_bytes } else { plan.working_set_bytes.max(plan.piece_bytes) };
        let sends = plan.peers.iter().any(|peer| peer.sends);
        let buffer = sends.then(|| HostBuffer::new(bytes, plan.pages)).transpose()?;
        let piece_bytes = plan.piece_bytes;
        Ok(Self { buffer, queues, piece_bytes, slot_bytes, cursor: 0, refill, syscalls: 0 })
    }

    /// Queues pieces as `Transport::send` does.
    #[inline]
    pub fn push(
        &mut self,
        lane: Lane,
        len: usize,
        count: u32,
        mut fill: Option<Fill<'_>>,
    ) -> Result<u32> {
        let queue = self.queues.get_mut(lane).filter(|queue| queue.capacity > 0);
        let (Some(queue), Some(buffer)) = (queue, &mut self.buffer) else {
            return Err(Error::failed(format_args!("lane {lane} does not send in this plan")));
        };
        if len == 0 || len > self.piece_bytes {
            return Err(Error::failed(format_args!(
                "a piece of {len} bytes is outside the plan's 1 to {}",
                self.piece_bytes
            )));
        }
        let taken = (count as usize).min(queue.capacity - queue.pieces.len());
        for _ in 0..taken {
            let offset = if let Some(slot_bytes) = self.slot_bytes {
                let offset = queue.slots_offset + queue.next_slot * slot_bytes;
                queue.next_slot = (queue.next_slot + 1) % queue.capacity;
                if self.refill == Refill::FreshPages {
                    self.syscalls += 1;
                    buffer.drop_pages(offset, len)?;
                }
                if let Some(fill) = &mut fill {
                    fill(buffer.slice_mut(offset, len));
                }
                offset
            } else {
                let offset = if self.cursor + len <= buffer.len() { self.cursor } else { 0 };
                self.cursor = offset + padded(len);
                offset
            };
            queue.pieces.push_back(Piece { offset, len, holds: 0 });
        }
        Ok(taken as u32)
    }

    /// Whether the lane has pieces that are not sent, ready or not.
    #[inline]
    pub fn has_unsent(&self, lane: Lane) -> bool {
        let queue = &self.queues[lane];
        queue.sent_pieces < queue.pieces.len()
    }

    /// The `nth` piece that is not sent, from zero, if it is ready.
    #[inline]
    pub fn ready(&self, lane: Lane, nth: usize) -> Option<Unsent> {
        let queue = &self.queues[lane];
        let index = queue.sent_pieces + nth;
        let piece = queue.pieces.get(index)?;
        let skipped = if nth == 0 { queue.partial_bytes } else { 0 };
        Some(Unsent {
            id: queue.oldest.wrapping_add(index as u32),
            start: self.buffer.as_ref()?.as_ptr().wrapping_add(piece.offset + skipped),
            len: piece.len - skipped,
        })
    }

    /// Records that the kernel took `bytes` more of the first piece that is not sent.
    #[inline]
    pub fn sent(&mut self, lane: Lane, bytes: usize) {
        let queue = &mut self.queues[lane];
        queue.partial_bytes += bytes;
        if queue.partial_bytes == queue.pieces[queue.sent_pieces].len {
            queue.partial_bytes = 0;
            queue.sent_pieces += 1;
            queue.release();
        }
    }

    /// Keeps a piece from being released until a matching `let_go`. Call it before `sent`.
    pub fn hold(&mut self, lane: Lane, id: PieceId) {
        self.queues[lane].piece(id).holds += 1;
    }

    /// Undoes one `hold`, in any order.
    pub fn let_go(&mut self, lane: Lane, id: PieceId) {
        let queue = &mut self.queues[lane];
        queue.piece(id).holds -= 1;
        queue.release();
    }

    /// Moves queued pieces towards being ready, and returns whether any became so.
    #[inline]
    pub fn poll(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Whether `poll` has work under way, so that the engine must not sleep.
    #[inline]
    pub fn copies_pending(&self) -> bool {
        false
    }

    /// The memory that every piece lies in, for registering with the kernel.
    pub fn region(&self) -> Option<(*mut u8, usize)> {
        self.buffer.as_ref().map(|buffer| (buffer.as_ptr(), buffer.len()))
    }

    pub fn counters(&self) -> Counters {
        Counters { syscalls: Some(self.syscalls), ..Counters::default() }
    }

    pub fn describe(&self, facts: &mut Facts) {
        let Some((_, bytes)) = self.region() else { return };
        facts.buffer_bytes += bytes as u64;
        if self.slot_bytes.is_some() && self.refill == Refill::FreshPages {
            facts.settings.insert("refill".into(), "fresh-pages".into());
        }
    }

    /// Gives up the memory without freeing it, because the kernel may still read it.
    pub fn leak(&mut self) {
        std::mem::forget(self.buffer.take());
    }
}

/// Keeps pieces of a page or more on page boundaries, which page-lending senders profit from.
#[inline]
fn padded(len: usize) -> usize {
    if len < SMALL_PAGE_BYTES {
        len.next_multiple_of(CACHE_LINE_BYTES)
    } else {
        len.next_multiple_of(SMALL_PAGE_BYTES)
    }
}
