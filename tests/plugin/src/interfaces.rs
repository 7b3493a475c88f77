//! The plugin's devices: network interfaces with an IPv4 address, sorted by name.

use std::ffi::CString;
use std::fs;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;

use crate::settings::switch;

pub(crate) struct Interface {
    pub name: CString,
    pub pci_path: Option<CString>,
    pub address: Ipv4Addr,
}

/// Those whose names start with an entry of `list`. Without one, any but loopback, else loopback.
pub(crate) fn matching(list: Option<&str>) -> Vec<Interface> {
    let table = fs::read_to_string("/proc/thread-self/net/dev").unwrap_or_default();
    let mut names: Vec<_> =
        table.lines().filter_map(|l| Some(l.split_once(':')?.0.trim())).collect();
    names.sort_unstable();
    let pick = |wanted: &dyn Fn(&str) -> bool| -> Vec<_> {
        names.iter().filter(|name| wanted(name)).filter_map(|name| describe(name)).collect()
    };
    match list {
        Some(list) => pick(&|name| list.split(',').any(|prefix| name.starts_with(prefix))),
        None => match pick(&|name| name != "lo") {
            others if others.is_empty() => pick(&|_| true),
            others => others,
        },
    }
}

fn describe(name: &str) -> Option<Interface> {
    let card = fs::canonicalize(format!("/sys/class/net/{name}/device")).ok();
    let pci_path = switch("PCI_PATH").map(Into::into).or(card);
    Some(Interface {
        name: CString::new(name).ok()?,
        pci_path: pci_path.and_then(|path| CString::new(path.into_os_string().into_vec()).ok()),
        address: address_of(name)?,
    })
}

fn address_of(name: &str) -> Option<Ipv4Addr> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    // SAFETY: zeros are a valid request, the name leaves room for its terminator, and on success
    // the kernel has written an IPv4 socket address.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name.iter_mut().zip(name.bytes().take(15)).for_each(|(to, b)| *to = b as _);
        (libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFADDR, &raw mut request) == 0).then(|| {
            let address = (&raw const request.ifr_ifru).cast::<libc::sockaddr_in>().read();
            address.sin_addr.s_addr.to_ne_bytes().into()
        })
    }
}
