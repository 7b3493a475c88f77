//! A host's RDMA devices, their ports and their addresses.

use std::fmt::{self, Display};
use std::net::Ipv6Addr;

use serde::{Deserialize, Serialize};

/// An RDMA device that this user can open.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Device {
    /// The name that `--rdma-device` takes.
    pub name: String,
    /// The kernel stands in for a NIC, as with Soft-RoCE.
    pub software: bool,
    /// Its physical ports.
    pub ports: Vec<Port>,
}

/// A port of a [`Device`].
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Port {
    /// Its number, from 1.
    pub number: u8,
    /// Whether it can carry traffic.
    pub active: bool,
    /// What it is plugged into.
    pub link_layer: LinkLayer,
    /// The largest path MTU that it allows now.
    pub mtu_bytes: u32,
    /// The most that one work request carries.
    pub max_message_bytes: u32,
    /// Its address on an InfiniBand subnet; zero on Ethernet.
    pub lid: u16,
    /// The entries of its GID table that are in use.
    pub gids: Vec<Gid>,
}

/// The network under a [`Port`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LinkLayer {
    /// RoCE.
    Ethernet,
    /// Native InfiniBand.
    InfiniBand,
}

/// An address of a [`Port`].
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Gid {
    /// Its place in the table, which differs from host to host.
    pub index: u8,
    /// The GID. On RoCE it is an IPv6 address, or an IPv4 address mapped into one.
    pub value: Ipv6Addr,
    /// The wire protocol that it selects.
    pub kind: GidKind,
    /// The network interface that it comes from.
    pub interface: Option<String>,
}

/// The wire protocol of a [`Gid`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GidKind {
    /// Native InfiniBand.
    InfiniBand,
    /// Plain Ethernet frames, which no router forwards.
    RoceV1,
    /// UDP to port 4791.
    RoceV2,
}

impl Display for LinkLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl Display for GidKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InfiniBand => "InfiniBand",
            Self::RoceV1 => "RoCEv1",
            Self::RoceV2 => "RoCEv2",
        })
    }
}

impl Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GID {} ({}, {})", self.index, self.value.to_canonical(), self.kind)
    }
}
