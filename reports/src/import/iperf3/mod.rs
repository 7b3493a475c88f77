//! iperf3: one row for each test, from the receiver's totals.

mod json;
mod text;

use std::net::IpAddr;

use super::{CUT_OFF, Rows, Trial, shortened};
use crate::{Cost, End, Metric};

/// What a server prints when it is stopped, even between tests.
const SERVER_STOPPED: &str = "interrupt - the server has terminated";

pub(super) fn read(text: &str, rows: &mut Rows) {
    json::read(text, rows);
    text::read(text, rows);
}

/// All streams of one direction, as one end counted them.
#[derive(Clone, Copy)]
struct Total {
    bytes: f64,
    seconds: f64,
    bit_s: f64,
}

/// A process's CPU time as percentages of one core.
#[derive(Clone, Copy)]
struct CpuPercent {
    total: f64,
    user: f64,
    system: f64,
}

/// One test, in whichever format it was saved.
#[derive(Default)]
struct Test {
    version: String,
    protocol: String,
    is_server: bool,
    bidir: bool,
    /// In each direction.
    streams: Option<u32>,
    block_bytes: Option<u64>,
    stream_bit_s: Option<u64>,
    omitted_s: f64,
    addresses: Option<(IpAddr, IpAddr)>,
    /// One total for each direction. An end prints zeros for what it was not told.
    sent: Vec<Total>,
    received: Vec<Total>,
    retransmits: Option<f64>,
    tx_cpu: Option<CpuPercent>,
    rx_cpu: Option<CpuPercent>,
    tx_congestion: Option<String>,
    rx_congestion: Option<String>,
    error: Option<String>,
}

impl Test {
    fn finish(mut self, rows: &mut Rows) {
        let mut trial = self.describe();
        let has_summary = !self.sent.is_empty() || !self.received.is_empty();
        self.sent.retain(|total| total.bytes > 0.0);
        self.received.retain(|total| total.bytes > 0.0);
        let directions = if self.bidir { 2 } else { 1 };
        let complete = self.received.len() == directions;
        // A server is never told what its client received.
        let half_known = self.is_server && self.sent.len() + self.received.len() == directions;
        if self.error.is_some() || !(complete || half_known) {
            let unstated = if has_summary { "the receiver's count is missing" } else { CUT_OFF };
            let mut error = shortened(self.error.as_deref().unwrap_or(unstated)).to_owned();
            if !self.sent.is_empty() {
                let bytes: f64 = self.sent.iter().map(|total| total.bytes).sum();
                error += &format!(" ({bytes:.0} bytes sent)");
            }
            return rows.failed(trial, &error);
        }
        let seconds = self.received.iter().chain(&self.sent).next().map_or(0.0, |it| it.seconds);
        trial.figures.set(Metric::Seconds, seconds);
        trial.figures.set(Metric::Retransmits, self.retransmits);
        self.add_cpu(&mut trial, seconds);
        if self.block_bytes.is_none() {
            trial.warn("iperf3 states the size of its writes only with --verbose or --json");
        }
        if complete {
            self.add_rates(&mut trial);
        } else {
            trial.warn(&format!(
                "no rate, because the server does not know how much of the {:.0} bit/s that it \
                 sent arrived; import the client's output",
                self.sent[0].bit_s
            ));
        }
        rows.ok(trial);
    }

    fn describe(&self) -> Trial {
        let mut trial = Trial::from_tool("iperf3");
        let point = &mut trial.point;
        point.transport = shortened(&self.protocol).to_lowercase().into();
        point.workload = if self.bidir { "bidir" } else { "stream" }.into();
        point.memory = "host".into();
        point.size_bytes = self.block_bytes;
        (point.channels, point.sockets) = match (self.streams, self.has_thread_per_stream()) {
            (None, _) => (None, None),
            (streams, Some(true)) | (streams @ Some(1), _) => (streams, Some(1)),
            (streams, Some(false)) => (Some(1), streams),
            (streams, None) => (None, streams),
        };
        let offered = self.stream_bit_s.filter(|&rate| rate > 0).zip(self.streams);
        point.rate_bit_s = offered.and_then(|(rate, streams)| rate.checked_mul(streams.into()));
        if self.addresses.is_some_and(|(own, peer)| own == peer || peer.is_loopback()) {
            trial.conditions.path = "loopback".into();
        }
        let setting = |name: &Option<String>| {
            name.as_ref().map(|name| format!("congestion={}", shortened(name))).unwrap_or_default()
        };
        trial.conditions.tx_settings = setting(&self.tx_congestion).into();
        trial.conditions.rx_settings = setting(&self.rx_congestion).into();
        trial
    }

    fn has_thread_per_stream(&self) -> Option<bool> {
        let minor = self.version.strip_prefix("iperf 3.")?;
        let minor: u32 = minor.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
        Some(minor >= 16)
    }

    fn add_rates(&self, trial: &mut Trial) {
        let bit_s: f64 = self.received.iter().map(|total| total.bit_s).sum();
        trial.figures.set(Metric::Bytes, self.received.iter().map(|it| it.bytes).sum::<f64>());
        trial.figures.set(Metric::GbitS, bit_s / 1e9);
        trial.figures.set(Metric::MsgsS, self.block_bytes.map(|size| bit_s / 8.0 / size as f64));
        if let [there, back] = self.received[..] {
            let (there, back) = (there.bit_s, back.bit_s);
            trial.warn(&format!("the rate adds both directions: {there:.1} and {back:.1} bit/s"));
        }
    }

    fn add_cpu(&self, trial: &mut Trial, seconds: f64) {
        for (end, cpu) in [(End::Tx, self.tx_cpu), (End::Rx, self.rx_cpu)] {
            let Some(cpu) = cpu.filter(|cpu| cpu.total > 0.0) else { continue };
            let parts =
                [(Cost::ProcCpuS, cpu.total), (Cost::UserS, cpu.user), (Cost::SystemS, cpu.system)];
            for (cost, percent) in parts {
                trial.figures.set_cost(end, cost, percent / 100.0 * seconds);
            }
        }
        if self.omitted_s > 0.0 && self.tx_cpu.is_some() {
            trial.warn("iperf3 averages CPU use over the omitted seconds too");
        }
    }
}

fn address(text: &str) -> Option<IpAddr> {
    text.parse::<IpAddr>().ok().map(|address| address.to_canonical())
}
