//! The receive buffers of a socket engine, shared by its lanes and used in rotation.

use std::collections::VecDeque;

use super::HostBuffer;
use super::host::{HUGE_PAGE_BYTES, SMALL_PAGE_BYTES};
use crate::{Counters, Delivery, Facts, Lane, Pages, Plan, Result, RxMode, Touch};

/// Smaller reads would make the receiver's system calls the limit for small messages.
const MIN_READ_BYTES: usize = 256 << 10;
/// The most that an io_uring buffer ring holds.
const MAX_BUFFERS: usize = 1 << 15;

/// A receive buffer's number, below [`Inbox::buffers`].
pub(crate) type BufferId = u16;

/// Where deliveries go.
pub(crate) type Deliver<'a> = &'a mut dyn FnMut(Delivery<'_>);

pub(crate) struct Inbox {
    /// Absent when no lane receives, or when the kernel discards the bytes.
    memory: Option<HostBuffer>,
    free: VecDeque<BufferId>,
    buffers: usize,
    receives: bool,
    read_bytes: usize,
    stride_bytes: usize,
    /// The size of the pages to drop after each use, under `Touch::First`.
    dropped_page_bytes: Option<usize>,
    syscalls: u64,
}

impl Inbox {
    /// Cuts the working set into buffers, and makes no fewer than `min_buffers`.
    pub fn new(plan: &Plan, min_buffers: usize) -> Result<Self> {
        let read_bytes = plan.piece_bytes.max(MIN_READ_BYTES).next_multiple_of(SMALL_PAGE_BYTES);
        // Dropping part of a huge page would split it, and the trial would run on small ones.
        let dropped_page_bytes = (plan.touch == Touch::First).then_some(match plan.pages {
            Pages::Huge => HUGE_PAGE_BYTES,
            Pages::Small => SMALL_PAGE_BYTES,
        });
        let stride_bytes = read_bytes.next_multiple_of(dropped_page_bytes.unwrap_or(1));
        let receives = plan.peers.iter().any(|peer| peer.receives);
        let (mut memory, mut buffers) = (None, 0);
        if receives && plan.rx != RxMode::Discard {
            buffers = (plan.working_set_bytes / stride_bytes).clamp(min_buffers, MAX_BUFFERS);
            let memory = memory.insert(HostBuffer::new(buffers * stride_bytes, plan.pages)?);
            if dropped_page_bytes.is_some() {
                memory.drop_pages(0, memory.len())?;
            }
        }
        Ok(Self {
            memory,
            free: (0..buffers as BufferId).collect(),
            buffers,
            receives,
            read_bytes,
            stride_bytes,
            dropped_page_bytes,
            syscalls: 0,
        })
    }

    /// How many buffers there are, free or not.
    pub fn buffers(&self) -> usize {
        self.buffers
    }

    /// The length of each buffer.
    #[inline]
    pub fn read_bytes(&self) -> usize {
        self.read_bytes
    }

    /// Takes the buffer that has been free the longest, with its first byte. The kernel may write
    /// it until it comes back through `filled` or `unused`.
    #[inline]
    pub fn take(&mut self) -> Option<(BufferId, *mut u8)> {
        let start = self.memory.as_ref()?.as_ptr();
        let id = self.free.pop_front()?;
        Some((id, start.wrapping_add(usize::from(id) * self.stride_bytes)))
    }

    /// Takes back a buffer that received nothing.
    #[inline]
    pub fn unused(&mut self, id: BufferId) {
        self.free.push_front(id);
    }

    /// Takes back a buffer that holds the lane's next `len` bytes. They are delivered, and the
    /// buffer is freed, now or in a later `poll`.
    #[inline]
    pub fn filled(&mut self, id: BufferId, lane: Lane, len: usize, deliver: Deliver) -> Result<()> {
        let memory = self.memory.as_mut().expect("a buffer was taken");
        let offset = usize::from(id) * self.stride_bytes;
        deliver(Delivery { lane, len, bytes: Some(memory.slice(offset, len)) });
        if let Some(page_bytes) = self.dropped_page_bytes {
            self.syscalls += 1;
            memory.drop_pages(offset, len.next_multiple_of(page_bytes))?;
        }
        self.free.push_back(id);
        Ok(())
    }

    /// Delivers what has reached its destination since `filled`, and returns whether any had.
    #[inline]
    pub fn poll(&mut self, _deliver: Deliver) -> Result<bool> {
        Ok(false)
    }

    /// Whether `poll` has work under way, so that the engine must not sleep.
    #[inline]
    pub fn copies_pending(&self) -> bool {
        false
    }

    pub fn counters(&self) -> Counters {
        Counters { syscalls: Some(self.syscalls), ..Counters::default() }
    }

    pub fn describe(&self, facts: &mut Facts) {
        facts.buffer_bytes += (self.buffers() * self.stride_bytes) as u64;
        facts.read_bytes = self.receives.then_some(self.read_bytes as u64);
    }

    /// Gives up the memory without freeing it, because the kernel may still write it.
    pub fn leak(&mut self) {
        std::mem::forget(self.memory.take());
    }
}
