//! Which network interface has an address.

use std::ffi::CStr;
use std::net::IpAddr;
use std::ptr;

/// The interface that has `ip`. An alias such as `eth0:1` counts as `eth0`.
pub(crate) fn interface_with(ip: IpAddr) -> Option<String> {
    if ip.to_canonical().is_loopback() {
        // All of 127.0.0.0/8 is local, though only one address of it is listed.
        return Some("lo".to_owned());
    }
    label_of(ip.to_canonical())?.split(':').next().map(str::to_owned)
}

fn label_of(ip: IpAddr) -> Option<String> {
    let mut list = ptr::null_mut();
    // SAFETY: `list` is writable.
    if unsafe { libc::getifaddrs(&mut list) } != 0 {
        return None;
    }
    // SAFETY: the entries and their names are valid until the list is freed, and each address has
    // the type that its family says.
    unsafe {
        let address_of = |entry: &libc::ifaddrs| -> Option<IpAddr> {
            match i32::from(entry.ifa_addr.as_ref()?.sa_family) {
                libc::AF_INET => {
                    let address = entry.ifa_addr.cast::<libc::sockaddr_in>().read_unaligned();
                    Some(address.sin_addr.s_addr.to_ne_bytes().into())
                }
                libc::AF_INET6 => {
                    let address = entry.ifa_addr.cast::<libc::sockaddr_in6>().read_unaligned();
                    Some(address.sin6_addr.s6_addr.into())
                }
                _ => None,
            }
        };
        let label = std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref())
            .find(|entry| address_of(entry) == Some(ip))
            .map(|entry| CStr::from_ptr(entry.ifa_name).to_string_lossy().into_owned());
        libc::freeifaddrs(list);
        label
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_interface_of_an_address() {
        assert_eq!(label_of([127, 0, 0, 1].into()).as_deref(), Some("lo"));
        assert_eq!(label_of([255, 255, 255, 255].into()), None);
    }
}
