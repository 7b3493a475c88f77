//! iperf3's plain output, from a client or a server, with any prefix on its lines.

use std::collections::BTreeMap;

use super::{CpuPercent, SERVER_STOPPED, Test, Total, address};
use crate::import::{Rows, lines, number, shortened, word_after};

pub(super) fn read(text: &str, rows: &mut Rows) {
    let mut reader = Reader { rows, current: None, version: "", early_error: None };
    let mut in_server_output = false;
    for (line, _) in lines(text) {
        // `--get-server-output` repeats the test from the other side, as text or inside JSON.
        in_server_output |= line.ends_with("Server output:");
        in_server_output &= !line.contains("iperf Done") && !line.contains("Connecting to host");
        if !in_server_output && !line.contains("\"server_output_text\"") {
            reader.take(line);
        }
    }
    reader.finish_test();
    if let Some(error) = reader.early_error {
        Test { error: Some(error.into()), ..Test::default() }.finish(rows);
    }
}

struct Reader<'a> {
    rows: &'a mut Rows,
    current: Option<Transcript<'a>>,
    version: &'a str,
    /// Errors go to stderr, so in a redirected log they come before their test's buffered lines.
    early_error: Option<&'a str>,
}

/// What one test has printed so far.
#[derive(Default)]
struct Transcript<'a> {
    test: Test,
    connections: u32,
    /// Totals by end, direction and stream.
    summaries: BTreeMap<(bool, &'a str, &'a str), (Total, Option<f64>)>,
}

impl<'a> Reader<'a> {
    fn take(&mut self, line: &'a str) {
        if line.contains("Connecting to host ") || line.contains("Accepted connection from ") {
            self.finish_test();
            self.open().test.is_server = line.contains("Accepted connection from ");
        } else if line.contains("iperf Done") || line.contains("Server listening on ") {
            self.finish_test();
        } else if let Some((_, error)) = line.split_once("iperf3: ") {
            self.take_error(error);
        } else if let Some(summary) = Summary::parse(line) {
            let key = (summary.is_receiver, summary.role, summary.stream);
            if self.open().summaries.contains_key(&key) {
                self.finish_test();
            }
            let transcript = self.open();
            transcript.summaries.insert(key, (summary.total, summary.retransmits));
            transcript.test.bidir |= !summary.role.is_empty();
            if summary.has_jitter {
                transcript.test.protocol = "udp".into();
            }
        } else if let Some(at) = line.find("iperf 3.") {
            self.version = shortened(&line[at..]);
        } else if let Some(transcript) = &mut self.current {
            transcript.take_detail(line);
        }
    }

    fn take_error(&mut self, error: &'a str) {
        let is_error = error.starts_with("error") || error.contains(" has terminated");
        match &mut self.current {
            _ if !is_error => {}
            Some(transcript) => _ = transcript.test.error.get_or_insert(error.into()),
            None if error == SERVER_STOPPED => {}
            None if error.contains("unable to connect") || error.contains("server is busy") => {
                Test { error: Some(error.into()), ..Test::default() }.finish(self.rows);
            }
            None => self.early_error = Some(error),
        }
    }

    fn open(&mut self) -> &mut Transcript<'a> {
        self.current.get_or_insert_with(|| {
            let error = self.early_error.take().map(str::to_owned);
            let test = Test { version: self.version.into(), error, ..Test::default() };
            Transcript { test, ..Transcript::default() }
        })
    }

    fn finish_test(&mut self) {
        if let Some(transcript) = self.current.take() {
            transcript.into_test().finish(self.rows);
        }
    }
}

impl Transcript<'_> {
    fn take_detail(&mut self, line: &str) {
        let test = &mut self.test;
        if let Some(peer) = word_after(line, " connected to ") {
            self.connections = self.connections.saturating_add(1);
            test.addresses = word_after(line, " local ").and_then(address).zip(address(peer));
        } else if line.contains("[ ID]") {
            test.bidir |= line.contains("[Role]");
            if line.contains("Datagrams") {
                test.protocol = "udp".into();
            }
        } else if let Some(protocol) = word_after(line, "Starting Test: protocol:") {
            test.protocol = protocol.into();
            test.block_bytes = word_after(line, " streams,")
                .filter(|_| line.contains(" byte blocks"))
                .and_then(|size| size.parse().ok());
            test.omitted_s = word_after(line, " omitting").and_then(number).unwrap_or_default();
        } else if let Some(rate) = word_after(line, "Target Bitrate:") {
            test.stream_bit_s = rate.parse().ok();
        } else if line.contains("CPU Utilization:") {
            (test.tx_cpu, test.rx_cpu) = (cpu(line, "/sender "), cpu(line, "/receiver "));
        } else if let Some(name) = word_after(line, "snd_tcp_congestion") {
            test.tx_congestion = Some(name.into());
        } else if let Some(name) = word_after(line, "rcv_tcp_congestion") {
            test.rx_congestion = Some(name.into());
        }
    }

    fn into_test(self) -> Test {
        let Self { mut test, connections, summaries } = self;
        let mut streams: Vec<&str> = summaries.keys().map(|key| key.2).collect();
        streams.sort_unstable();
        streams.dedup();
        let has_sums = streams.contains(&"SUM");
        let connections = connections.max((streams.len() - usize::from(has_sums)) as u32);
        test.streams = Some(connections >> u32::from(test.bidir)).filter(|&count| count > 0);
        let needs_sums = has_sums || test.streams > Some(1);
        let mut retransmits = Vec::new();
        for ((is_receiver, _, stream), (total, retransmitted)) in summaries {
            if needs_sums && stream != "SUM" {
                continue;
            }
            if is_receiver {
                test.received.push(total);
            } else {
                test.sent.push(total);
                retransmits.push(retransmitted);
            }
        }
        if !retransmits.is_empty() {
            test.retransmits = retransmits.into_iter().sum();
        }
        if test.protocol.is_empty() && connections + u32::from(has_sums) > 0 {
            test.protocol = "tcp".into();
        }
        test
    }
}

/// Such as `5.0% (1.4%u/3.6%s)` after `marker`.
fn cpu(line: &str, marker: &str) -> Option<CpuPercent> {
    let (figures, _) = line.split_once(marker)?.1.split_once(')')?;
    let mut parts = figures.split(['%', ' ', '(', '/']).filter_map(number);
    Some(CpuPercent { total: parts.next()?, user: parts.next()?, system: parts.next()? })
}

/// A line such as `[  5][TX-C]  0.00-10.00  sec  1.09 GBytes  940 Mbits/sec  12  sender`.
struct Summary<'a> {
    stream: &'a str,
    role: &'a str,
    is_receiver: bool,
    has_jitter: bool,
    total: Total,
    retransmits: Option<f64>,
}

impl<'a> Summary<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let is_receiver = line.ends_with("receiver");
        if !is_receiver && !line.ends_with("sender") {
            return None;
        }
        let (tags, figures) = line.rsplit_once(']')?;
        let (before, last) = tags.rsplit_once('[')?;
        let (stream, role) = match last {
            "TX-C" | "RX-C" | "TX-S" | "RX-S" => (before.rsplit_once('[')?.1, last),
            _ => (last, ""),
        };
        let words: Vec<&str> = figures.split_whitespace().take(12).collect();
        let [interval, "sec", amount, amount_unit, rate, rate_unit, ref rest @ .., _] = words[..]
        else {
            return None;
        };
        let (from, to) = interval.split_once('-')?;
        let total = Total {
            bytes: (number(amount)? * bits_in(amount_unit)? / 8.0).round(),
            seconds: number(to)? - number(from)?,
            bit_s: number(rate)? * bits_in(rate_unit.strip_suffix("/sec")?)?,
        };
        (total.seconds >= 0.0).then(|| Self {
            stream: stream.trim_matches([' ', ']']),
            role,
            is_receiver,
            has_jitter: rest.contains(&"ms"),
            total,
            retransmits: if let [count] = rest { number(count) } else { None },
        })
    }
}

/// iperf3's multiples of bytes are binary, and those of bits decimal.
fn bits_in(unit: &str) -> Option<f64> {
    let (prefix, bits, step) = match unit.strip_suffix("Bytes") {
        Some(prefix) => (prefix, 8.0, 1024f64),
        None => (unit.strip_suffix("bits")?, 1.0, 1000f64),
    };
    let power = ["", "K", "M", "G", "T"].iter().position(|known| *known == prefix)?;
    Some(bits * step.powi(power as i32))
}
