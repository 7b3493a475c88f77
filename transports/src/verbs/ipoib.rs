//! Which InfiniBand port an IP address belongs to. Unlike RoCE's, its GIDs do not tell.

use std::ffi::CStr;
use std::fs;
use std::net::IpAddr;
use std::ptr;

/// The GUID of the port under the IP-over-InfiniBand interface that has `ip`, if one has.
pub(super) fn port_guid(ip: IpAddr) -> Option<u64> {
    let label = interface_label(ip)?;
    let interface = label.split(':').next()?;
    guid_in(&fs::read_to_string(format!("/sys/class/net/{interface}/address")).ok()?)
}

/// Such an interface's hardware address has 20 bytes, and ends in the GUID (RFC 4391).
fn guid_in(hardware_address: &str) -> Option<u64> {
    let bytes: Vec<_> = hardware_address.trim().split(':').collect();
    (bytes.len() == 20).then(|| u64::from_str_radix(&bytes[12..].concat(), 16).ok())?
}

fn interface_label(ip: IpAddr) -> Option<String> {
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
    fn only_an_infiniband_address_holds_a_guid() {
        let address = "00:00:10:49:fe:80:00:00:00:00:00:00:0c:42:a1:03:00:16:05:4c\n";
        assert_eq!(guid_in(address), Some(0x0c42_a103_0016_054c));
        assert_eq!(guid_in("02:00:00:00:00:01\n"), None);
    }

    #[test]
    fn finds_the_interface_of_an_address() {
        assert_eq!(interface_label([127, 0, 0, 1].into()).as_deref(), Some("lo"));
        assert_eq!(interface_label([255, 255, 255, 255].into()), None);
    }
}
