//! `perf_event_open`: a cycle counter, and sample rings for single threads.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::FromRawFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

/// A prime, so that sampling does not lock step with the timer tick or a paced sender.
const SAMPLES_PER_S: u64 = 997;

/// Kernel frames in a sample: enough to get from a lock to the code that took it.
pub(super) const STACK_DEPTH: usize = 4;

/// Half a second of samples. Rings count against the same locked-memory allowance as zero-copy
/// buffers, so they are small, and there is one for each thread and not for each CPU.
const RING_BYTES: usize = 32 << 10;

/// What drives the samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Cycles,
    CpuClock,
}

/// `struct perf_event_attr`, as of Linux 4.8.
#[repr(C)]
#[derive(Default)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    sample_frequency: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    unused: [u64; 7],
    aux_watermark: u32,
    sample_max_stack: u16,
    reserved: u16,
}

const INHERIT: u64 = 1 << 1;
const EXCLUDE_HYPERVISOR: u64 = 1 << 6;
const FREQUENCY: u64 = 1 << 10;
const EXCLUDE_USER_STACK: u64 = 1 << 22;
const SAMPLE_STACK: u64 = 1 << 5;
const READ_TIMES: u64 = 0b11;
const CLOSE_ON_EXEC: libc::c_ulong = 1 << 3;
const RECORD_LOST: u32 = 2;
const RECORD_SAMPLE: u32 = 9;
/// Stack entries from here up mark a change of context and are no addresses.
const CONTEXT_MARKS: u64 = -4095i64 as u64;
const HEAD_OFFSET: usize = 1024;
const TAIL_OFFSET: usize = 1032;

fn open(source: Source, thread: libc::pid_t, mut attributes: Attributes) -> io::Result<File> {
    // Event 0 is the cycle counter among hardware events, and the CPU clock among software ones.
    attributes.kind = u32::from(source == Source::CpuClock);
    attributes.size = size_of::<Attributes>() as u32;
    attributes.flags |= EXCLUDE_HYPERVISOR;
    let (any_cpu, no_group) = (-1, -1);
    // SAFETY: `attributes` has the kernel's layout, states its own size and outlives the call.
    let fd = unsafe {
        let attributes = &raw mut attributes;
        libc::syscall(
            libc::SYS_perf_event_open,
            attributes,
            thread,
            any_cpu,
            no_group,
            CLOSE_ON_EXEC,
        )
    };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd as i32) })
}

/// Counts user and kernel cycles of the calling thread and of all threads started after it.
pub(super) struct CycleCounter(File);

/// Running totals of a [`CycleCounter`].
#[derive(Clone, Copy, Debug)]
pub(super) struct CycleReading {
    cycles: u64,
    enabled_ns: u64,
    counting_ns: u64,
}

impl CycleCounter {
    pub fn open() -> io::Result<Self> {
        let attributes =
            Attributes { flags: INHERIT, read_format: READ_TIMES, ..Default::default() };
        open(Source::Cycles, 0, attributes).map(Self)
    }

    pub fn read(&self) -> Option<CycleReading> {
        let mut words = [[0; 8]; 3];
        (&self.0).read_exact(words.as_flattened_mut()).ok()?;
        let [cycles, enabled_ns, counting_ns] = words.map(u64::from_ne_bytes);
        Some(CycleReading { cycles, enabled_ns, counting_ns })
    }
}

impl CycleReading {
    /// Scaled up for time in which others had the counter; `None` if that was most of it.
    pub fn since(&self, start: &Self) -> Option<f64> {
        let cycles = self.cycles.checked_sub(start.cycles)? as f64;
        let enabled_ns = self.enabled_ns.checked_sub(start.enabled_ns)? as f64;
        let counting_ns = self.counting_ns.checked_sub(start.counting_ns)? as f64;
        (cycles > 0.0 && counting_ns > enabled_ns / 2.0).then(|| cycles * enabled_ns / counting_ns)
    }
}

/// The kernel addresses of one sample, innermost first, then zeros. All zeros in user mode.
pub(super) type Stack = [u64; STACK_DEPTH];

/// Samples one thread until it is dropped. The mapping keeps the event alive.
pub(super) struct Ring {
    /// One control page, then the data.
    mapping: NonNull<u8>,
    page_bytes: usize,
    data_bytes: usize,
}

// SAFETY: the mapping belongs to this value alone, and is tied to no thread.
unsafe impl Send for Ring {}

impl Ring {
    pub fn open(source: Source, thread: libc::pid_t) -> io::Result<Self> {
        let attributes = Attributes {
            sample_frequency: SAMPLES_PER_S,
            sample_type: SAMPLE_STACK,
            flags: FREQUENCY | EXCLUDE_USER_STACK,
            sample_max_stack: STACK_DEPTH as u16,
            ..Default::default()
        };
        let event = open(source, thread, attributes)?;
        let page_bytes = rustix::param::page_size();
        let data_bytes = RING_BYTES.max(page_bytes);
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so no existing memory is replaced.
        let mapping = unsafe {
            mmap(ptr::null_mut(), page_bytes + data_bytes, access, MapFlags::SHARED, &event, 0)?
        };
        let mapping = NonNull::new(mapping.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self { mapping, page_bytes, data_bytes })
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset < self.page_bytes + self.data_bytes);
        // SAFETY: the word is aligned and inside the mapping, which lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.mapping.add(offset).cast().as_ptr()) }
    }

    /// Hands over the samples so far, and returns how many the kernel dropped for want of room.
    pub fn drain(&mut self, mut sample: impl FnMut(Stack)) -> u64 {
        let head = self.word(HEAD_OFFSET).load(Ordering::Acquire);
        let mut tail = self.word(TAIL_OFFSET).load(Ordering::Relaxed);
        let mut lost = 0;
        while tail < head {
            // Records are whole words, so one may wrap around the ring's end but no word does.
            let field = |index: u64| {
                let offset = (tail + 8 * index) as usize % self.data_bytes;
                self.word(self.page_bytes + offset).load(Ordering::Relaxed)
            };
            let [a, b, c, d, _, _, low, high] = field(0).to_ne_bytes();
            match u32::from_ne_bytes([a, b, c, d]) {
                RECORD_SAMPLE => {
                    let entries = (0..field(1)).map(|entry| field(2 + entry));
                    let mut addresses = entries.filter(|&entry| entry < CONTEXT_MARKS);
                    sample(std::array::from_fn(|_| addresses.next().unwrap_or(0)));
                }
                RECORD_LOST => lost += field(2),
                _ => {}
            }
            tail += u64::from(u16::from_ne_bytes([low, high]).max(8));
        }
        self.word(TAIL_OFFSET).store(head, Ordering::Release);
        lost
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no reference into it outlives `self`.
        let _ = unsafe { munmap(self.mapping.as_ptr().cast(), self.page_bytes + self.data_bytes) };
    }
}
