//! Choosing the device, port and GID from the address in use and the user's overrides.

use std::fmt::{self, Display};
use std::net::IpAddr;

use super::inventory::{Device, Gid, GidKind, LinkLayer, Port};
use crate::{Error, Result, Site};

/// Where this end's queue pairs sit.
#[derive(Clone, Debug)]
pub(super) struct Route {
    pub device: String,
    pub software: bool,
    pub port: Port,
    pub gid: Gid,
    /// Why this device, for the results.
    pub chosen_by: &'static str,
}

impl Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}, {}", self.device, self.port.number, self.gid)
    }
}

/// `ipoib_guid` is that of the InfiniBand port that carries `site.ip`, if one does.
pub(super) fn choose(devices: &[&Device], site: &Site, ipoib_guid: Option<u64>) -> Result<Route> {
    let wanted = &site.rdma;
    let ip = site.ip.to_canonical();
    let mut candidates: Vec<(&Device, &Port, &Gid)> = Vec::new();
    for device in devices {
        for port in &device.ports {
            candidates.extend(port.gids.iter().map(|gid| (*device, port, gid)));
        }
    }
    let refuse = |cause: String, fix: &str| {
        Error::unavailable(format_args!("{cause}; this host has {}", summary(devices)))
            .with_fix(fix)
    };

    if let Some(name) = &wanted.device {
        if !devices.iter().any(|device| device.name == *name) {
            let fix = "name one of those with --rdma-device or --peer-rdma-device";
            return Err(refuse(format!("no usable RDMA device is named {name:?}"), fix));
        }
        candidates.retain(|(device, ..)| device.name == *name);
    }
    let carries_ip = |port: &Port, gid: &Gid| match port.link_layer {
        LinkLayer::Ethernet => gid.value.to_canonical() == ip,
        LinkLayer::InfiniBand => Some(gid.value.to_bits() as u64) == ipoib_guid,
    };
    let port_carries_ip = |port: &Port| port.gids.iter().any(|gid| carries_ip(port, gid));
    let any_device_will_do = ip.is_loopback() || ip.is_unspecified();
    if wanted.device.is_none() && !any_device_will_do {
        candidates.retain(|(_, port, _)| port_carries_ip(port));
        if candidates.is_empty() {
            let fix = "reach the peer through an address of the RDMA network, or name the \
                       devices with --rdma-device and --peer-rdma-device";
            return Err(refuse(format!("no RDMA device carries the address {ip}"), fix));
        }
    }
    let drop_override = "drop the override to have it chosen from the address in use";
    if let Some(number) = wanted.port {
        candidates.retain(|(_, port, _)| port.number == number);
        if candidates.is_empty() {
            return Err(refuse(format!("RDMA port {number} is absent or unused"), drop_override));
        }
    }
    candidates.retain(|(_, port, _)| port.active);
    if candidates.is_empty() {
        let fix = "bring the link up and give it an address (`rdma link` shows its state); \
                   InfiniBand also needs a subnet manager";
        return Err(refuse("no suitable RDMA port is active".into(), fix));
    }
    if let Some(index) = wanted.gid_index {
        candidates.retain(|(.., gid)| gid.index == index);
    }

    // Of equals the first wins, so that two ends on one host make the same choice.
    let (device, port, gid) = candidates
        .into_iter()
        .min_by_key(|(device, port, gid)| {
            let place = devices.iter().position(|other| other.name == device.name);
            let gid_rank = (
                gid.kind == GidKind::RoceV1,
                !carries_ip(port, gid),
                // A container also sees its neighbours' GIDs, but not their interfaces.
                gid.interface.is_none(),
                gid.value.is_unicast_link_local(),
                gid.value.to_ipv4_mapped().is_none(),
            );
            (place, !port_carries_ip(port), port.number, gid_rank)
        })
        .ok_or_else(|| {
            let index = wanted.gid_index.unwrap_or_default();
            refuse(format!("GID index {index} is not in use"), drop_override)
        })?;
    let chosen_by = match (&wanted.device, any_device_will_do) {
        (Some(_), _) => "name",
        (None, true) => "first active port",
        (None, false) => "address",
    };
    let (software, port, gid) = (device.software, port.clone(), gid.clone());
    Ok(Route { device: device.name.clone(), software, port, gid, chosen_by })
}

/// Each port with the addresses that a user could connect to.
fn summary(devices: &[&Device]) -> String {
    let describe = |device: &Device, port: &Port| {
        let mut notes = vec![if port.active { "active" } else { "down" }.to_owned()];
        for gid in &port.gids {
            match (gid.kind, gid.value.to_canonical()) {
                (GidKind::InfiniBand, _) => notes.push(format!("LID {}", port.lid)),
                (GidKind::RoceV1, _) => {}
                (_, IpAddr::V6(address)) if address.is_unicast_link_local() => {}
                (_, address) => notes.push(format!("{address} at GID index {}", gid.index)),
            }
        }
        format!("{} port {} ({})", device.name, port.number, notes.join(", "))
    };
    let ports = devices.iter().flat_map(|device| device.ports.iter().map(|p| describe(device, p)));
    ports.collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::RdmaSettings;

    fn device(name: &str, active: bool, gids: &[(&str, GidKind)]) -> Device {
        let infiniband = gids[0].1 == GidKind::InfiniBand;
        let gids = (0..).zip(gids).map(|(index, &(value, kind))| Gid {
            index,
            value: value.parse().unwrap(),
            kind,
            interface: None,
        });
        let port = Port {
            number: 1,
            active,
            link_layer: if infiniband { LinkLayer::InfiniBand } else { LinkLayer::Ethernet },
            mtu_bytes: 4096,
            max_message_bytes: 1 << 30,
            lid: 7,
            gids: gids.collect(),
        };
        Device { name: name.into(), software: false, ports: vec![port] }
    }

    fn pick(ip: &str, rdma: RdmaSettings, guid: Option<u64>) -> Result<(String, u8)> {
        use GidKind::*;
        let devices = [
            device("down", false, &[("::ffff:192.0.2.9", RoceV2)]),
            device(
                "roce",
                true,
                &[
                    ("fe80::1", RoceV1),
                    ("fe80::1", RoceV2),
                    ("2001:db8::1", RoceV2),
                    ("::ffff:192.0.2.1", RoceV1),
                    ("::ffff:192.0.2.1", RoceV2),
                    ("::ffff:192.0.2.2", RoceV2),
                ],
            ),
            device("ib", true, &[("fe80::abcd", InfiniBand)]),
        ];
        let site = Site { ip: ip.parse().unwrap(), rdma, ..Site::default() };
        choose(&devices.each_ref(), &site, guid).map(|route| (route.device, route.gid.index))
    }

    #[test]
    fn follows_the_address() {
        for (ip, guid, device, index) in [
            ("192.0.2.1", None, "roce", 4),
            ("::ffff:192.0.2.2", None, "roce", 5),
            ("2001:db8::1", None, "roce", 2),
            ("127.0.0.1", None, "roce", 4),
            ("::1", None, "roce", 4),
            ("198.51.100.1", Some(0xabcd), "ib", 0),
        ] {
            assert_eq!(pick(ip, RdmaSettings::default(), guid), Ok((device.into(), index)), "{ip}");
        }
    }

    #[test]
    fn overrides_win() {
        let named = |name: &str| RdmaSettings { device: Some(name.into()), ..Default::default() };
        assert_eq!(pick("203.0.113.1", named("roce"), None), Ok(("roce".into(), 4)));
        assert_eq!(pick("192.0.2.1", named("ib"), None), Ok(("ib".into(), 0)));
        let indexed = RdmaSettings { gid_index: Some(3), ..Default::default() };
        assert_eq!(pick("192.0.2.1", indexed, None), Ok(("roce".into(), 3)));
    }

    #[test]
    fn a_container_prefers_the_gid_of_its_own_interface() {
        let gids = ["::ffff:192.0.2.1", "::ffff:192.0.2.2"].map(|value| (value, GidKind::RoceV2));
        let mut shared = device("roce", true, &gids);
        shared.ports[0].gids[1].interface = Some("net1".into());
        assert_eq!(choose(&[&shared], &Site::default(), None).unwrap().gid.index, 1);
    }

    #[test]
    fn refusals_name_the_cause_and_the_alternatives() {
        let none = RdmaSettings::default;
        for (ip, rdma, cause) in [
            ("203.0.113.1", none(), "no RDMA device carries the address 203.0.113.1"),
            ("192.0.2.9", none(), "no suitable RDMA port is active"),
            ("192.0.2.1", RdmaSettings { device: Some("x".into()), ..none() }, "named \"x\""),
            ("192.0.2.1", RdmaSettings { port: Some(2), ..none() }, "port 2"),
            ("192.0.2.1", RdmaSettings { gid_index: Some(9), ..none() }, "GID index 9"),
        ] {
            let error = pick(ip, rdma, None).unwrap_err();
            assert!(error.cause.contains(cause), "{error}");
            assert!(error.cause.contains("192.0.2.1 at GID index 4"), "{error}");
            assert!(error.fix.is_some());
        }
    }
}
