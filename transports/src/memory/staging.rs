//! The GPU end of a socket engine's buffers: the payload, and the copies to or from it.

use super::host::CACHE_LINE_BYTES;
use super::{HostBuffer, Region};
use crate::gpu::{Copies, Gpu, Pinning};
use crate::{Counters, Facts, Fill, Plan, Result};

/// One direction's payload in GPU memory, used as a ring.
///
/// Its owner drops it before the host buffer, and only after `settle` has agreed.
pub(super) struct Staging<Ticket> {
    copies: Copies<Ticket>,
    pinning: Option<Pinning>,
    payload: Region,
    gpu: Gpu,
    cursor: usize,
}

impl<Ticket> Staging<Ticket> {
    /// For at most `most_copies` at a time, of up to `copy_bytes` each.
    pub fn new(plan: &Plan, most_copies: usize, copy_bytes: usize) -> Result<Self> {
        let gpu = Gpu::open(plan.site.gpu)?;
        // Inspected bytes must outlive their copy. Wrapping wastes up to one copy's room.
        let exclusive = if plan.inspect { most_copies + 1 } else { 1 };
        let least_bytes = exclusive * copy_bytes.next_multiple_of(CACHE_LINE_BYTES);
        let mut payload = Region::new(plan, plan.working_set_bytes.max(least_bytes))?;
        if plan.inspect {
            payload.reserve_view(copy_bytes);
        }
        Ok(Self { copies: Copies::new(gpu, most_copies)?, pinning: None, payload, gpu, cursor: 0 })
    }

    /// # Safety
    /// `host` keeps its pages, and outlives this.
    pub unsafe fn pin(&mut self, host: &HostBuffer) -> Result<()> {
        // SAFETY: the caller vouches for the buffer.
        self.pinning = Some(unsafe { Pinning::new(self.gpu, host.as_ptr(), host.len())? });
        Ok(())
    }

    /// The offset of the payload's next `len` bytes.
    fn advance(&mut self, len: usize) -> usize {
        let offset = if self.cursor + len <= self.payload.len() { self.cursor } else { 0 };
        self.cursor = offset + len.next_multiple_of(CACHE_LINE_BYTES);
        offset
    }

    fn address(&self, offset: usize) -> u64 {
        (self.payload.as_ptr().addr() + offset) as u64
    }

    /// Starts to copy the payload's next `len` bytes, which `fill` writes first, to `to`.
    ///
    /// # Safety
    /// `to` is `len` bytes that nothing else uses until the ticket is back.
    pub unsafe fn download(
        &mut self,
        to: *mut u8,
        len: usize,
        fill: Option<Fill<'_>>,
        ticket: Ticket,
    ) -> Result<()> {
        let offset = self.advance(len);
        if let Some(fill) = fill {
            self.payload.fill(offset, len, fill)?;
        }
        let from = self.address(offset);
        // SAFETY: the source is inside the payload, and the caller vouches for the destination.
        self.copies.issue(ticket, |stream| unsafe { stream.download(to, from, len) })
    }

    /// Starts to copy `from` to the payload's next `len` bytes, whose offset `ticket` is given.
    ///
    /// # Safety
    /// `from` is `len` bytes that stay unchanged until the ticket is back.
    pub unsafe fn upload(
        &mut self,
        from: *const u8,
        len: usize,
        ticket: impl FnOnce(usize) -> Ticket,
    ) -> Result<()> {
        let offset = self.advance(len);
        let to = self.address(offset);
        // SAFETY: the destination is inside the payload, and the caller vouches for the source.
        self.copies.issue(ticket(offset), |stream| unsafe { stream.upload(to, from, len) })
    }

    /// The oldest ticket, if its copy has finished.
    pub fn next_finished(&mut self) -> Result<Option<Ticket>> {
        self.copies.next_finished()
    }

    /// Reads uploaded bytes back from the GPU.
    pub fn view(&mut self, offset: usize, len: usize) -> Result<&[u8]> {
        self.payload.view(offset, len)
    }

    #[inline]
    pub fn pending_copies(&self) -> usize {
        self.copies.pending()
    }

    /// Whether the GPU has let go of both buffers, after a short wait if need be.
    pub fn settle(&mut self) -> bool {
        self.copies.settle()
    }

    pub fn counters(&self) -> Counters {
        Counters { staging_ns: Some(self.copies.spent_ns()), ..Counters::default() }
    }

    pub fn describe(&self, facts: &mut Facts) {
        let gpu = self.gpu.info();
        facts.buffer_bytes += self.payload.len() as u64;
        facts.settings.insert("gpu".into(), gpu.to_string());
        let memory = if self.pinning.is_some() { "pinned" } else { "pageable" };
        facts.settings.entry("staging".into()).or_insert_with(|| memory.into());
        if gpu.is_emulated() {
            (facts.emulated, facts.engine) = (true, Some(gpu.name.clone()));
        }
    }
}
