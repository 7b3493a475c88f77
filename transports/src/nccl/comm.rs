//! A connected comm with its registered memory, and how both are given back.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::layout::{CUDA_MEMORY, DMA_BUF_MEMORY, Function, HOST_MEMORY, REG_MR_DMA_BUF};
use super::plugin::Plugin;
use super::table::{Completion, Device, Opaque};
use crate::memory::Region;
use crate::{Error, Plan, Result};

/// A request of the plugin's.
pub(super) type Request = NonNull<c_void>;

/// How long a plugin may take to close a comm before it is abandoned. TCPX waits while its daemon
/// runs `ethtool` for each socket, one at a time for the whole machine.
const CLOSE_PATIENCE: Duration = Duration::from_secs(8);
/// A comm that failed may never close.
const BUSY_CLOSE_PATIENCE: Duration = Duration::from_secs(2);

/// Keeps small pieces on separate cache lines.
const SLOT_ALIGNMENT: usize = 64;

/// One direction's buffer, cut into slots that are used in turn.
pub(super) struct Slots {
    pub region: Region,
    stride: usize,
    end: usize,
    next: usize,
}

impl Slots {
    /// At least `least` slots, and as many more as `bytes` holds.
    pub fn new(plan: &Plan, bytes: usize, least: usize) -> Result<Self> {
        let stride = plan.piece_bytes.next_multiple_of(SLOT_ALIGNMENT);
        let end = (bytes / stride).max(least) * stride;
        if end.next_multiple_of(4096) > i32::MAX as usize {
            return Err(Error::unsupported(format_args!(
                "a comm would need a buffer of {end} bytes, and plugins take less than 2 GiB"
            ))
            .with_fix("lower --working-set, --window or --chunk"));
        }
        Ok(Self { region: Region::new(plan, end)?, stride, end, next: 0 })
    }

    /// The next slot's offset.
    #[inline]
    pub fn peek(&self) -> usize {
        self.next
    }

    /// The next slot's offset, moving past it.
    #[inline]
    pub fn take(&mut self) -> usize {
        let offset = self.next;
        self.next = if offset + self.stride == self.end { 0 } else { offset + self.stride };
        offset
    }
}

pub(super) struct Comm {
    plugin: &'static Plugin,
    raw: Opaque,
    close: Function,
    registration: Option<Opaque>,
    pub slots: ManuallyDrop<Slots>,
    /// Set once no request is pending and the peer will send nothing more.
    pub is_quiet: bool,
}

impl Comm {
    /// Registers `slots` with a comm that has just connected.
    ///
    /// # Safety
    /// `raw` is a comm of `plugin` that nothing else uses, and `close` is the call that closes it.
    pub unsafe fn new(
        plugin: &'static Plugin,
        device: &Device,
        (raw, close): (NonNull<c_void>, Function),
        slots: Slots,
    ) -> Result<Self> {
        let (raw, slots) = (raw.as_ptr(), ManuallyDrop::new(slots));
        let mut comm = Self { plugin, raw, close, registration: None, slots, is_quiet: false };
        let region = &comm.slots.region;
        let on_gpu = region.gpu().is_some();
        let takes_dma_buf =
            device.pointer_support & DMA_BUF_MEMORY != 0 && plugin.table.has(REG_MR_DMA_BUF);
        // As in NCCL, a driver that exports no dma-buf leaves the plugin to its peer-memory module.
        let dma_buf = (on_gpu && takes_dma_buf).then(|| region.export_dma_buf().ok()).flatten();
        let memory_type = if on_gpu { CUDA_MEMORY } else { HOST_MEMORY };
        let registered = {
            let _setup = plugin.lock_setup();
            let fd = dma_buf.as_ref().map(AsRawFd::as_raw_fd);
            // SAFETY: the comm is live, and the region outlives its registration.
            unsafe { plugin.table.register(raw, (region.as_ptr(), region.len()), memory_type, fd) }
        };
        let fix = match on_gpu {
            true => "use a plugin release that suits the driver: with R580, TCPX 3.1.11 or later",
            false => "raise the limit on locked memory (ulimit -l)",
        };
        comm.registration = Some(registered.map_err(|error| error.with_fix(fix))?);
        Ok(comm)
    }

    #[inline]
    fn range(&self, offset: usize, len: usize) -> ((*mut u8, usize), Opaque) {
        let region = &self.slots.region;
        assert!(offset + len <= region.len());
        let registration = self.registration.expect("`new` registered the region");
        ((region.as_ptr().wrapping_add(offset), len), registration)
    }

    /// `None` means that the plugin has no room yet.
    #[inline]
    pub fn send(&mut self, offset: usize, len: usize) -> Result<Option<Request>> {
        let (range, registration) = self.range(offset, len);
        // SAFETY: the range is registered, and is freed only when the comm is quiet and closed.
        unsafe { self.plugin.table.send(self.raw, range, registration) }
    }

    /// `None` means that the plugin has no room yet.
    #[inline]
    pub fn receive(&mut self, offset: usize, len: usize) -> Result<Option<Request>> {
        let (range, registration) = self.range(offset, len);
        // SAFETY: as in `send`.
        unsafe { self.plugin.table.receive(self.raw, range, registration) }
    }

    /// # Safety
    /// `request` is this comm's oldest that has not been reported done.
    #[inline]
    pub unsafe fn test(&mut self, request: Request) -> Result<Option<Completion>> {
        // SAFETY: the caller vouches for the request.
        unsafe { self.plugin.table.test(request) }
    }

    /// # Safety
    /// `request` is this comm's oldest finished receive, and nothing reads its fragments any more.
    #[inline]
    pub unsafe fn consume(&mut self, request: Request) -> Result<()> {
        // SAFETY: the caller vouches for the request.
        unsafe { self.plugin.table.consume(self.raw, request) }
    }
}

impl Drop for Comm {
    /// Closes even a busy comm, so that TCPX removes its steering rules and the peer notices.
    /// That runs on another thread, because a plugin may hang in it.
    fn drop(&mut self) {
        let (plugin, close, raw) = (self.plugin, self.close, self.raw.expose_provenance());
        let registration =
            self.registration.filter(|_| self.is_quiet).map(<*mut _>::expose_provenance);
        let gpu = self.slots.region.gpu().map(|gpu| gpu.index);
        let (report, outcome) = mpsc::channel();
        let _ = thread::Builder::new().name("plugin-close".into()).spawn(move || {
            let _current = gpu.map(crate::gpu::Gpu::open);
            // SAFETY: this thread now owns the comm, and a quiet one has no request in the region.
            let closed = unsafe {
                let released = registration.map_or(Ok(()), |registration| {
                    plugin.table.deregister(raw as Opaque, registration as Opaque)
                });
                released.and(plugin.table.close(close, raw as Opaque))
            };
            let _ = report.send(closed.is_ok());
        });
        let patience = if self.is_quiet { CLOSE_PATIENCE } else { BUSY_CLOSE_PATIENCE };
        if outcome.recv_timeout(patience) == Ok(true) && self.is_quiet {
            // SAFETY: the plugin has let go of the memory, and this is the field's last use.
            unsafe { ManuallyDrop::drop(&mut self.slots) };
        }
    }
}
