//! `TCP_ZEROCOPY_RECEIVE`: address space into which the kernel maps received pages.

use std::ffi::c_void;
use std::{ptr, slice};

use rustix::io::Errno;
use rustix::mm::{self, MapFlags, ProtFlags};
use socket2::Socket;

use super::socket::get_option;

/// The leading fields of `struct tcp_zerocopy_receive`, which every kernel accepts.
#[repr(C)]
struct Request {
    address: u64,
    length: u32,
    recv_skip_hint: u32,
}

/// Made from one TCP socket, and good for any.
pub(crate) struct ReceiveWindow {
    start: *mut c_void,
    len: usize,
}

impl ReceiveWindow {
    pub fn new(socket: &Socket, len: usize) -> Result<Self, Errno> {
        // SAFETY: a fresh mapping at an address of the kernel's choice aliases nothing.
        let start = unsafe {
            mm::mmap(ptr::null_mut(), len, ProtFlags::READ, MapFlags::SHARED, socket, 0)
        }?;
        Ok(Self { start, len })
    }

    /// Maps the socket's next whole pages in place of the last ones. Also returns how many bytes
    /// after them cannot be mapped and must be read. Never blocks.
    pub fn map_next(&mut self, socket: &Socket) -> Result<(&[u8], usize), Errno> {
        let mut request =
            Request { address: self.start as u64, length: self.len as u32, recv_skip_hint: 0 };
        // SAFETY: the address is our mapping, and `&mut self` excludes slices of its old pages.
        unsafe { get_option(socket, libc::IPPROTO_TCP, libc::TCP_ZEROCOPY_RECEIVE, &mut request) }?;
        // SAFETY: the kernel mapped that many bytes, which stay until the next call.
        let mapped = unsafe { slice::from_raw_parts(self.start.cast(), request.length as usize) };
        Ok((mapped, request.recv_skip_hint as usize))
    }
}

impl Drop for ReceiveWindow {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made in `new`, and no slice of it outlives `self`.
        let _ = unsafe { mm::munmap(self.start, self.len) };
    }
}
