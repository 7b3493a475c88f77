//! What this host is and has: description, interfaces, topology and resources.

mod a3_high;
mod cpu_list;
mod describe;
mod ethtool;
pub(crate) mod files;
mod gpus;
mod interfaces;
mod nic;
mod processor;
mod resources;
mod topology;

pub use cpu_list::{format_cpu_list, parse_cpu_list};
pub use describe::{boot_id, describe, name};
pub use interfaces::{Interface, address_of, interface_of, interfaces, outward_addresses};
pub(crate) use nic::{NicCounters, NicReading};
pub(crate) use processor::{cpu_field, cpu_mhz};
pub use resources::{Resources, raise_limit};
pub use topology::{GpuPlace, Topology};
