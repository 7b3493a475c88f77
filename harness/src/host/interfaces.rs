//! The network interfaces of this namespace and their addresses.

use std::ffi::CStr;
use std::net::IpAddr;
use std::{io, ptr};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

/// One network interface.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Interface {
    /// Such as `eth1`.
    pub name: String,
    /// Its addresses, the primary one of each family first.
    pub addresses: Vec<IpAddr>,
}

/// Every interface of this network namespace, in the kernel's order.
pub fn interfaces() -> Result<Vec<Interface>> {
    let mut first = ptr::null_mut();
    // SAFETY: `first` is a valid place for the list's head.
    if unsafe { libc::getifaddrs(&mut first) } != 0 {
        return Err(io::Error::last_os_error()).context("cannot list the network interfaces");
    }
    let mut found: Vec<Interface> = Vec::new();
    let mut next = first;
    // SAFETY: each link is null or points to an entry, which lives until `freeifaddrs`.
    while let Some(entry) = unsafe { next.as_ref() } {
        next = entry.ifa_next;
        // SAFETY: an entry's name is a C string, and its address is null or as long as its family
        // requires.
        let (label, address) = unsafe { (CStr::from_ptr(entry.ifa_name), ip_of(entry.ifa_addr)) };
        // An alias such as `eth0:1` is an address of `eth0`.
        let label = label.to_string_lossy();
        let name = label.split(':').next().unwrap_or_default();
        match found.iter_mut().find(|interface| interface.name == name) {
            Some(interface) => interface.addresses.extend(address),
            None => found.push(Interface { name: name.into(), addresses: Vec::from_iter(address) }),
        }
    }
    // SAFETY: the list came from `getifaddrs`, and nothing refers to it any more.
    unsafe { libc::freeifaddrs(first) };
    Ok(found)
}

/// # Safety
/// `address` is null, or points to a whole socket address of the family that it states.
unsafe fn ip_of(address: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: the caller's promise.
    unsafe {
        match i32::from(address.as_ref()?.sa_family) {
            libc::AF_INET => {
                let address = address.cast::<libc::sockaddr_in>().read_unaligned();
                Some(address.sin_addr.s_addr.to_ne_bytes().into())
            }
            libc::AF_INET6 => {
                Some(address.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr.into())
            }
            _ => None,
        }
    }
}

/// The addresses at which other hosts may reach this one: IPv4 first, then in the kernel's order.
pub fn outward_addresses() -> Vec<IpAddr> {
    let all = interfaces().into_iter().flatten().flat_map(|interface| interface.addresses);
    let mut outward: Vec<IpAddr> = all
        .filter(|address| match address {
            IpAddr::V4(address) => !address.is_loopback() && !address.is_link_local(),
            IpAddr::V6(address) => !address.is_loopback() && !address.is_unicast_link_local(),
        })
        .collect();
    outward.sort_by_key(IpAddr::is_ipv6);
    outward
}

/// The interface that holds the local address `ip`.
pub fn interface_of(ip: IpAddr) -> Option<String> {
    let ip = ip.to_canonical();
    // All of 127.0.0.0/8 is local, though only one address of it is listed.
    let is_it = |own: &IpAddr| *own == ip || own.is_loopback() && ip.is_loopback();
    let mut all = interfaces().ok()?.into_iter();
    all.find(|interface| interface.addresses.iter().any(is_it)).map(|interface| interface.name)
}

/// The address at which peers reach `interface`. Link-local IPv6 addresses do not count, since they
/// mean nothing without the peer's own interface.
pub fn address_of(interface: &str, ipv6: bool) -> Result<IpAddr> {
    let all = interfaces()?;
    let usable = |interface: &Interface| {
        interface.addresses.iter().copied().find(|address| match address {
            IpAddr::V4(_) => !ipv6,
            IpAddr::V6(address) => ipv6 && !address.is_unicast_link_local(),
        })
    };
    let named = all.iter().find(|candidate| candidate.name == interface);
    if let Some(address) = named.and_then(usable) {
        return Ok(address);
    }
    let family = if ipv6 { "routable IPv6" } else { "IPv4" };
    let choices = all.iter().map(|interface| match usable(interface) {
        Some(address) => format!("{} ({address})", interface.name),
        None => interface.name.clone(),
    });
    let choices = choices.collect::<Vec<_>>().join(", ");
    match named {
        Some(_) => {
            bail!("interface `{interface}` has no {family} address; this host has {choices}")
        }
        None => bail!("there is no interface `{interface}`; this host has {choices}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_found_both_ways() {
        assert!(address_of("lo", false).unwrap().is_loopback());
        for ip in ["127.0.0.1", "127.0.0.9", "::ffff:127.0.0.1"] {
            assert_eq!(interface_of(ip.parse().unwrap()).as_deref(), Some("lo"));
        }
    }

    #[test]
    fn a_wrong_name_gets_the_right_ones() {
        let error = address_of("missing0", false).unwrap_err().to_string();
        assert!(error.contains("`missing0`") && error.contains("lo (127.0.0.1)"), "{error}");
    }
}
