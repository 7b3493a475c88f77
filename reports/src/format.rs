//! Sizes, figures and points as people read them.

use std::fmt;

use crate::Point;

/// A size in binary units, such as `4 KiB` or `1.5 MiB`. Sizes that no short figure states exactly
/// are given in bytes, so that two sizes never read alike.
pub fn format_size(bytes: u64) -> String {
    for (unit, shift) in [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)] {
        if bytes >> shift > 0 && bytes.is_multiple_of(1 << (shift - 2)) {
            return format!("{} {unit}", bytes as f64 / (1u64 << shift) as f64);
        }
    }
    format!("{bytes} B")
}

/// `1 channel` or `4 channels`.
pub(crate) fn counted(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl Point {
    /// Every setting that is not at its plainest value, apart from the size and the hosts.
    pub(crate) fn settings(&self) -> Vec<String> {
        let count = |value: Option<u32>, plain, noun| {
            value.filter(|&count| count != plain).map(|count| counted(count, noun))
        };
        let choice = |name: &str, value: &str, plain: &str| {
            (!value.is_empty() && value != plain).then(|| format!("{name} {value}"))
        };
        let chunk = self.chunk_bytes.filter(|&bytes| bytes != 512 << 10);
        [
            count(self.channels, 1, "channel"),
            count(self.sockets, 1, "socket"),
            count(self.ranks, 2, "rank"),
            count(self.pairs, 1, "pair"),
            self.batch.filter(|&batch| batch != 1).map(|batch| format!("batch {batch}")),
            choice("memory", &self.memory, "host"),
            choice("rx", &self.rx, "copy"),
            choice("wait", &self.wait, "block"),
            choice("pages", &self.pages, "huge"),
            choice("touch", &self.touch, "prefault"),
            chunk.map(|bytes| format!("chunk {}", format_size(bytes.into()))),
            self.window.map(|window| format!("window {window}")),
            self.working_set_bytes.map(|bytes| format!("working set {}", format_size(bytes))),
            self.rate_bit_s.map(|rate| format!("offered {} Gbit/s", rate as f64 / 1e9)),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}

/// Such as `tcp stream 1 MiB, 4 channels`: only the axes that are not at their plainest value.
impl fmt::Display for Point {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = self.size_bytes.map(format_size).unwrap_or_default();
        let mut head = vec![&*self.transport, &*self.workload, &size];
        head.retain(|word| !word.is_empty());
        let mut parts = vec![head.join(" ")];
        parts.extend(self.settings());
        if !self.tx_host.is_empty() || !self.rx_host.is_empty() {
            parts.push(format!("{} to {}", self.tx_host, self.rx_host));
        }
        if !matches!(&*self.source, "" | "wirecost") {
            parts.push(format!("from {}", self.source));
        }
        out.pad(&parts.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_exact() {
        let sizes = [0, 64, 1025, 4096, 3 << 19, 1025 << 10, 8 << 30].map(format_size);
        assert_eq!(sizes, ["0 B", "64 B", "1025 B", "4 KiB", "1.5 MiB", "1025 KiB", "8 GiB"]);
    }

    #[test]
    fn a_point_names_only_what_is_not_plain() {
        let point = Point {
            source: "wirecost".into(),
            transport: "tcp".into(),
            workload: "stream".into(),
            memory: "host".into(),
            size_bytes: Some(1 << 20),
            channels: Some(4),
            sockets: Some(1),
            ..Point::default()
        };
        assert_eq!(point.to_string(), "tcp stream 1 MiB, 4 channels");
    }
}
