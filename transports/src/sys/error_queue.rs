//! `MSG_ZEROCOPY` notifications, which arrive on a socket's error queue.

use std::mem;
use std::os::fd::AsRawFd;

use rustix::io::Errno;
use socket2::Socket;

use super::socket::last_errno;

const SO_EE_ORIGIN_ZEROCOPY: u8 = 5;
const SO_EE_CODE_ZEROCOPY_COPIED: u8 = 1;

/// The kernel has let go of a run of sends, which it numbers from zero for each socket.
pub(crate) struct Notification {
    pub first_send: u32,
    pub sends: u32,
    pub copied: bool,
}

/// The one control message of an error queue entry.
#[repr(C)]
struct Control {
    header: libc::cmsghdr,
    error: libc::sock_extended_err,
    offender: libc::sockaddr_in6,
}

/// Takes the next notification, if there is one. Never blocks.
pub(crate) fn next_notification(socket: &Socket) -> Result<Option<Notification>, Errno> {
    // SAFETY: both are plain integers and pointers, for which zero is valid.
    let (mut control, mut message): (Control, libc::msghdr) = unsafe { mem::zeroed() };
    message.msg_control = (&raw mut control).cast();
    message.msg_controllen = size_of::<Control>();
    // SAFETY: the message points only at `control`, with its true length.
    if unsafe { libc::recvmsg(socket.as_raw_fd(), &mut message, libc::MSG_ERRQUEUE) } < 0 {
        return match last_errno() {
            Errno::AGAIN => Ok(None),
            errno => Err(errno),
        };
    }
    let error = control.error;
    if error.ee_origin != SO_EE_ORIGIN_ZEROCOPY {
        return Err(Errno::PROTO);
    }
    Ok(Some(Notification {
        first_send: error.ee_info,
        sends: error.ee_data.wrapping_sub(error.ee_info).wrapping_add(1),
        copied: error.ee_code & SO_EE_CODE_ZEROCOPY_COPIED != 0,
    }))
}
