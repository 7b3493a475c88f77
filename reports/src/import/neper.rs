//! neper (`tcp_stream`, `tcp_rr` and the like): one row for each run, from its `key=value` lines.

use std::collections::HashMap;

use super::{CUT_OFF, Rows, Trial, has_decimals, lines, number, shortened, word_after};
use crate::{Cost, End, Metric};

/// The keys that are printed before a run, and after it.
const OPTIONS: &str = "client host control_port num_flows num_threads test_length buffer_size \
    request_size response_size enable_read enable_write zerocopy rx_zerocopy skip_rx_copy \
    stime_use_proc iostat_ms num_ports async_connect delay total_run_time";
const RESULTS: &str = "invalid_secret_count time_start time_end utime_start utime_end stime_start \
    stime_end nvcsw_end num_transactions throughput throughput_units throughput_Mbps \
    local_throughput remote_throughput correlation_coefficient latency_min latency_max \
    latency_mean latency_p10 latency_p50 latency_p90 latency_p99 latency_p99.9";
/// Any program may print `host=` or `throughput=`; these are neper's own.
const SIGNS: [&str; 6] = [
    "num_flows",
    "total_run_time",
    "invalid_secret_count",
    "local_throughput",
    "remote_throughput",
    "correlation_coefficient",
];
const LATENCIES: [(&str, Metric); 8] = [
    ("latency_min", Metric::RttMinUs),
    ("latency_max", Metric::RttMaxUs),
    ("latency_mean", Metric::RttMeanUs),
    ("latency_p10", Metric::RttP10Us),
    ("latency_p50", Metric::RttP50Us),
    ("latency_p90", Metric::RttP90Us),
    ("latency_p99", Metric::RttP99Us),
    ("latency_p99.9", Metric::RttP999Us),
];
const MOST_INTERFACES: usize = 32;

pub(super) fn read(text: &str, rows: &mut Rows) {
    let mut run = Run::default();
    for (line, is_ended) in lines(text) {
        if let Some(rate) = word_after(line, "] Throughput (Mb/s):").filter(|_| is_ended) {
            let name = line.split(['[', ']']).nth_back(1).unwrap_or_default();
            run.interfaces.push((shortened(name), rate));
            run.interfaces.truncate(MOST_INTERFACES);
        }
        let Some((before, value)) = line.rsplit_once('=') else { continue };
        let is_prefix = |c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '.';
        let key = before.rsplit(is_prefix).next().unwrap_or_default();
        let is_result = RESULTS.split(' ').any(|known| known == key);
        if !is_result && !OPTIONS.split(' ').any(|known| known == key) {
            continue;
        }
        if value.contains(char::is_whitespace) || (!is_ended && !is_whole(key, value)) {
            continue;
        }
        if run.values.contains_key(key) || (run.has_results && !is_result) {
            std::mem::take(&mut run).finish(rows);
        }
        run.has_results |= is_result;
        run.values.insert(key, value);
    }
    run.finish(rows);
}

/// Whether a value with no line end after it has all the decimals that neper prints for its key.
fn is_whole(key: &str, value: &str) -> bool {
    let is_rate = key.starts_with("throughput") || key == "correlation_coefficient";
    value == "0" || has_decimals(value, if is_rate { 2 } else { 9 })
}

#[derive(Default)]
struct Run<'a> {
    values: HashMap<&'a str, &'a str>,
    has_results: bool,
    /// The Mbit/s of each interface, from the script that runs one neper for each.
    interfaces: Vec<(&'a str, &'a str)>,
}

impl Run<'_> {
    fn has(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    fn number(&self, key: &str) -> Option<f64> {
        number(self.values.get(key)?)
    }

    /// neper prints 0 for what this end did not measure.
    fn measured(&self, key: &str) -> Option<f64> {
        self.number(key).filter(|&value| value > 0.0)
    }

    fn is_on(&self, key: &str) -> bool {
        self.measured(key).is_some()
    }

    fn elapsed(&self, name: &str) -> Option<f64> {
        let [start, end] = ["start", "end"].map(|edge| self.number(&format!("{name}_{edge}")));
        Some(end? - start?).filter(|&seconds| seconds >= 0.0)
    }

    fn is_request_response(&self) -> bool {
        let has_unit = self.has("throughput_units") || self.has("throughput_Mbps");
        self.has("request_size") || (self.has("num_transactions") && !has_unit)
    }

    fn is_bidir(&self) -> bool {
        self.is_on("enable_read") && self.is_on("enable_write")
    }

    /// The output does not name its program, but each program has its own set of options.
    fn transport_and_workload(&self) -> (&'static str, &'static str) {
        let is_udp = self.has("iostat_ms") && !self.has("num_ports");
        let transport = match () {
            _ if !self.has("num_flows") => "",
            _ if is_udp => "udp",
            _ if self.is_on("zerocopy") => "tcp-zc",
            _ => "tcp",
        };
        let workload = match self.is_request_response() {
            true if self.is_on("async_connect") && !self.has("delay") => "connect-pingpong",
            true => "pingpong",
            false if self.is_bidir() => "bidir",
            false => "stream",
        };
        (transport, workload)
    }

    fn describe(&self) -> Trial {
        let mut trial = Trial::from_tool("neper");
        let point = &mut trial.point;
        let (transport, workload) = self.transport_and_workload();
        (point.transport, point.workload) = (transport.into(), workload.into());
        let size = if self.is_request_response() { "request_size" } else { "buffer_size" };
        point.size_bytes = self.number(size).map(|bytes| bytes as u64);
        point.channels = self.measured("num_threads").map(|count| count as u32);
        let flows = self.measured("num_flows").map(|count| count as u32).zip(point.channels);
        let even = flows.filter(|(flows, threads)| flows.checked_rem(*threads) == Some(0));
        point.sockets = even.map(|(flows, threads)| flows / threads);
        let receiving = [("rx_zerocopy", "mmap"), ("skip_rx_copy", "discard")];
        point.rx = receiving.iter().find(|(key, _)| self.is_on(key)).map_or("", |it| it.1).into();
        if let (Some((flows, threads)), None) = (flows, even) {
            trial.warn(&format!("{flows} flows ran on {threads} threads"));
        }
        let host = self.values.get("host").copied().unwrap_or_default();
        let is_local = matches!(host, "localhost" | "::1") || host.starts_with("127.");
        if is_local && self.is_on("client") {
            trial.conditions.path = "loopback".into();
        }
        trial
    }

    fn finish(self, rows: &mut Rows) {
        if !SIGNS.iter().any(|key| self.has(key)) {
            return;
        }
        let mut trial = self.describe();
        let seconds = self.elapsed("time").or(self.measured("test_length"));
        let outcome = match self.is_request_response() {
            true => self.add_round_trips(&mut trial),
            false => self.add_stream(&mut trial),
        };
        if let Err(problem) = outcome {
            return rows.failed(trial, problem);
        }
        let figures = &mut trial.figures;
        figures.set(Metric::Seconds, seconds);
        let rate_and_time = figures.get(Metric::GbitS).zip(seconds);
        figures.set(Metric::Bytes, rate_and_time.map(|(rate, time)| (rate * time / 8e-9).round()));
        self.add_cpu(&mut trial);
        rows.ok(trial);
    }

    fn why_no_rate(&self) -> &'static str {
        if self.has("remote_throughput") || self.has("throughput") {
            "neper reports no throughput at this end; import the receiver's output"
        } else {
            CUT_OFF
        }
    }

    fn add_round_trips(&self, trial: &mut Trial) -> Result<(), &'static str> {
        let rate = self.measured("throughput").or(self.measured("local_throughput"));
        let rate = rate.ok_or(self.why_no_rate())?;
        trial.figures.set(Metric::RoundTripsS, rate);
        trial.figures.set(Metric::MsgsS, 2.0 * rate);
        trial.figures.set(Metric::RttSamples, self.measured("num_transactions"));
        if let Some((request, reply)) =
            self.number("request_size").zip(self.number("response_size"))
        {
            trial.figures.set(Metric::GbitS, rate * (request + reply) * 8e-9);
            if request != reply {
                trial.warn(&format!("the size is the request's; replies have {reply} bytes"));
            }
        }
        for (key, metric) in LATENCIES {
            trial.figures.set(metric, self.measured(key).map(|seconds| seconds * 1e6));
        }
        Ok(())
    }

    /// Each end's throughput is what it received.
    fn add_stream(&self, trial: &mut Trial) -> Result<(), &'static str> {
        let in_units = || Some(self.measured("throughput")? * self.bits_per_unit()?);
        let local = self.measured("local_throughput").or_else(in_units);
        let local = local.or(self.measured("throughput_Mbps").map(|rate| rate * 1e6));
        let bit_s = match (local, self.measured("remote_throughput")) {
            (Some(local), Some(remote)) => {
                trial.point.workload = "bidir".into();
                local + remote
            }
            (Some(_), None) | (None, Some(_)) if self.is_bidir() => {
                return Err("the output has the throughput of only one of the two directions");
            }
            (local, remote) => local.or(remote).ok_or(self.why_no_rate())?,
        };
        trial.figures.set(Metric::GbitS, bit_s / 1e9);
        trial.figures.set(Metric::MsgsS, trial.point.size_bytes.map(|n| bit_s / 8.0 / n as f64));
        let own_rate = self.values.get("throughput");
        for (name, rate) in &self.interfaces {
            if own_rate == Some(rate) {
                trial.conditions.rx_settings = format!("interface={name}").into();
            }
        }
        if !self.interfaces.is_empty() {
            let rates: Vec<_> = self.interfaces.iter().map(|it| [it.0, it.1].join(" ")).collect();
            trial.warn(&format!("one of several parallel runs, in Mbit/s: {}", rates.join(", ")));
        }
        Ok(())
    }

    /// Such as `Mbit/s`, `10^6bits/s` and `MB/s`, or the binary `MiB/s` and `MBytes/s`.
    fn bits_per_unit(&self) -> Option<f64> {
        let unit = *self.values.get("throughput_units")?;
        let prefixes =
            [("K", 1), ("M", 2), ("G", 3), ("10^3", 1), ("10^6", 2), ("10^9", 3), ("", 0)];
        let (rest, power) =
            prefixes.iter().find_map(|it| Some((unit.strip_prefix(it.0)?, it.1)))?;
        let (bits, step): (f64, f64) = match rest {
            "bit/s" | "bits/s" => (1.0, 1000.0),
            "ibit/s" => (1.0, 1024.0),
            "B/s" => (8.0, 1000.0),
            "iB/s" | "Bytes/s" => (8.0, 1024.0),
            _ => return None,
        };
        Some(bits * step.powi(power))
    }

    fn add_cpu(&self, trial: &mut Trial) {
        let Some(is_client) = self.number("client").map(|flag| flag > 0.0) else { return };
        let is_one_way = &*trial.point.workload == "stream" && self.has("enable_write");
        let is_tx = if is_one_way { self.is_on("enable_write") } else { is_client };
        let end = if is_tx { End::Tx } else { End::Rx };
        // Under `-S`, system time is that of the whole host.
        let system = self.elapsed("stime").filter(|_| !self.is_on("stime_use_proc"));
        let user = self.elapsed("utime");
        trial.figures.set_cost(end, Cost::UserS, user);
        trial.figures.set_cost(end, Cost::SystemS, system);
        trial.figures.set_cost(end, Cost::ProcCpuS, user.zip(system).map(|(a, b)| a + b));
    }
}
