//! The layout of Google Cloud's `a3-highgpu-8g`. PCI addresses are those in Google's receive daemon
//! (tcpgpudmarxd), and cores those of Google's TCPX settings for GKE.

use std::ops::RangeInclusive;

/// CPUs `n` and `n + CORES` are the two threads of one core.
pub(super) const CORES: usize = 104;
pub(super) const CORES_PER_NODE: usize = 52;

/// Cores left to the application, on each NUMA node.
pub(super) const APPLICATION_CORES: [RangeInclusive<usize>; 2] = [0..=7, 52..=59];

/// Cores that the TCPX plugin's send and receive threads are bound to.
pub(super) const PLUGIN_CORES: [RangeInclusive<usize>; 2] = [8..=35, 60..=87];

/// A data NIC and the two GPUs behind the same PCIe switch.
pub(super) struct Rail {
    pub interface: &'static str,
    pub nic: &'static str,
    pub gpus: [&'static str; 2],
    pub numa_node: u32,
}

pub(super) const RAILS: [Rail; 4] = [
    Rail {
        interface: "eth1",
        nic: "0000:06:00.0",
        gpus: ["0000:04:00.0", "0000:05:00.0"],
        numa_node: 0,
    },
    Rail {
        interface: "eth2",
        nic: "0000:0c:00.0",
        gpus: ["0000:0a:00.0", "0000:0b:00.0"],
        numa_node: 0,
    },
    Rail {
        interface: "eth3",
        nic: "0000:86:00.0",
        gpus: ["0000:84:00.0", "0000:85:00.0"],
        numa_node: 1,
    },
    Rail {
        interface: "eth4",
        nic: "0000:8c:00.0",
        gpus: ["0000:8a:00.0", "0000:8b:00.0"],
        numa_node: 1,
    },
];
