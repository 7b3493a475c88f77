//! What an engine reports about its own work.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Running totals of one engine. `None` means that the engine cannot know.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counters {
    /// System calls on the data path.
    pub syscalls: Option<u64>,
    /// TCP segments sent again.
    pub retransmits: Option<u64>,
    /// Zero-copy sends whose notification has come back.
    pub zc_sends: Option<u64>,
    /// Those of `zc_sends` that the kernel copied after all.
    pub zc_copied: Option<u64>,
    /// Sends that met `ENOBUFS` and were tried again.
    pub enobufs_retries: Option<u64>,
    /// Bytes received under `RxMode::Mmap` that were really mapped.
    pub mapped_bytes: Option<u64>,
    /// Bytes received under `RxMode::Mmap` that had to be copied.
    pub unmapped_bytes: Option<u64>,
    /// Time that the thread spent issuing, polling and awaiting GPU staging or unpack copies.
    pub staging_ns: Option<u64>,
}

impl Counters {
    /// Combines two sets of counters field by field; a missing side counts as zero.
    fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        let field = |a: Option<u64>, b: Option<u64>| {
            a.or(b).map(|_| combine(a.unwrap_or(0), b.unwrap_or(0)))
        };
        Self {
            syscalls: field(self.syscalls, other.syscalls),
            retransmits: field(self.retransmits, other.retransmits),
            zc_sends: field(self.zc_sends, other.zc_sends),
            zc_copied: field(self.zc_copied, other.zc_copied),
            enobufs_retries: field(self.enobufs_retries, other.enobufs_retries),
            mapped_bytes: field(self.mapped_bytes, other.mapped_bytes),
            unmapped_bytes: field(self.unmapped_bytes, other.unmapped_bytes),
            staging_ns: field(self.staging_ns, other.staging_ns),
        }
    }

    /// What happened since `earlier`.
    #[must_use]
    pub fn since(self, earlier: Self) -> Self {
        self.zip(earlier, u64::saturating_sub)
    }

    /// The total of two engines.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

/// Whether the CPU copies the payload between the wire and host memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CopyRule {
    /// Hidden inside a plugin or an emulated device.
    #[default]
    Unknown,
    /// Never, by design.
    Never,
    /// Once, by design.
    Once,
    /// As observed: `zc_copied` of `zc_sends` when sending, `unmapped_bytes` when receiving.
    Observed,
}

/// What really ran, for the result row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    /// The plugin or software device behind the transport's name. Reports show it wherever they
    /// show that name.
    pub engine: Option<String>,
    /// Software stands in for the hardware, so the figures say nothing about hardware.
    pub emulated: bool,
    /// Payload buffers allocated, in both directions, host and GPU.
    pub buffer_bytes: u64,
    /// The most that one receive operation takes.
    pub read_bytes: Option<u64>,
    /// Copies when sending.
    pub send_copy: CopyRule,
    /// Copies when receiving.
    pub receive_copy: CopyRule,
    /// Each byte sent is also copied from the GPU to a staging buffer.
    pub stages_sends: bool,
    /// Each byte received is also copied from a staging buffer or bounce pool to its GPU buffer.
    pub stages_receives: bool,
    /// Settings in force, such as `congestion=cubic` or `gid_index=3`.
    pub settings: BTreeMap<String, String>,
    /// Things that the user should read, each once.
    pub warnings: Vec<String>,
}
