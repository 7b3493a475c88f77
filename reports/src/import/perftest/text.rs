//! perftest's tables, from one end or from both in one log.

use std::collections::HashSet;

use super::{GBIT_PER_MIB, Measured, SETTINGS, Setup, latency_metric};
use crate::import::{CUT_OFF, Rows, has_decimals, lines, number, shortened, word_after};

const RULE: &str = "----------------";
const GPU_SIGNS: [&str; 3] = ["allocated GPU buffer", "initializing CUDA", "Using ROCm Device"];
const ERROR_SIGNS: [&str; 7] = [
    "Completion with error",
    "Failed status",
    "Failed to ",
    "Couldn't ",
    "Unable to ",
    "Did not get Message",
    "ethernet_read_keys",
];
/// Failures before the title is printed. Other tools' logs do not have these words.
const EARLY_ERRORS: [&str; 4] = [
    "Unable to init the socket connection",
    "Unable to find the Infiniband/RoCE device",
    "Couldn't get context for the device",
    "Unable to perform rdma_client function",
];

pub(super) fn read(text: &str, rows: &mut Rows) {
    let mut run = Run::default();
    let mut next_uses_gpu = false;
    for (line, is_ended) in lines(text) {
        if let Some(title) = title_in(line) {
            if run.setup.title == title && run.sizes.is_empty() && run.error.is_empty() {
                run.both_ends_print = true;
            } else {
                std::mem::take(&mut run).finish(rows);
                run.setup.title = title;
            }
            run.setup.uses_gpu |= std::mem::take(&mut next_uses_gpu);
        } else if GPU_SIGNS.iter().any(|sign| line.contains(sign)) {
            next_uses_gpu = true;
        } else if (!run.has_begun() || run.is_closed)
            && EARLY_ERRORS.iter().any(|error| line.contains(error))
        {
            std::mem::take(&mut run).finish(rows);
            run.setup.add_failure(line, rows);
        } else {
            run.take(line, is_ended, rows);
        }
    }
    run.finish(rows);
}

fn title_in(line: &str) -> Option<&str> {
    let kinds = ["BW Test", "Latency Test", "Multicast Test"];
    if !kinds.iter().any(|kind| line.ends_with(kind)) {
        return None;
    }
    let start = ["RDMA_", "Send", "Atomic"].iter().find_map(|verb| line.find(verb))?;
    Some(shortened(&line[start..]))
}

#[derive(Default)]
struct Run<'a> {
    setup: Setup<'a>,
    /// Each column's name and unit.
    columns: Vec<(String, &'a str)>,
    sizes: HashSet<u64>,
    both_ends_print: bool,
    /// `--report-both` follows each total with its two directions.
    next_row_is_partial: bool,
    /// A rule has followed the last row.
    is_closed: bool,
    error: Vec<&'a str>,
}

impl<'a> Run<'a> {
    fn has_begun(&self) -> bool {
        !self.setup.title.is_empty() || !self.columns.is_empty()
    }

    fn take(&mut self, line: &'a str, is_ended: bool, rows: &mut Rows) {
        if let Some(at) = line.find("#bytes").filter(|_| line.contains("#iterations")) {
            self.columns = if is_ended { columns(&line[at..]) } else { Vec::new() };
        } else if !self.has_begun() {
        } else if line.contains(RULE) {
            // The server of a read latency test prints no table.
            let is_passive = self.columns.is_empty() && self.setup.title.contains("Read Latency");
            self.is_closed = !self.sizes.is_empty() || is_passive;
        } else if line.contains("Local results") || line.contains("Remote results") {
            self.next_row_is_partial = true;
        } else if let Some(measured) = self.parse_row(line, is_ended) {
            let is_echo = !self.sizes.insert(measured.size_bytes) && self.both_ends_print;
            if !std::mem::take(&mut self.next_row_is_partial) && !is_echo {
                self.is_closed = false;
                self.setup.add_row(&measured, rows);
            }
        } else if ERROR_SIGNS.iter().any(|sign| line.contains(sign)) {
            if self.error.len() < 2 {
                self.error.push(shortened(line));
            }
        } else if self.sizes.is_empty() && is_ended {
            self.take_settings(line);
        }
    }

    fn take_settings(&mut self, line: &'a str) {
        self.setup.waits_for_events |= line.contains("Test with events");
        for (name, value) in SETTINGS.iter().zip(&mut self.setup.values) {
            let is_setting = line.split_once(name).is_some_and(|(before, after)| {
                after.trim_start().starts_with(':') && !before.ends_with("Recv ")
            });
            if is_setting {
                *value = word_after(line, name).unwrap_or_default();
            }
        }
    }

    /// The numbers that end the line, if there is one for each column.
    fn parse_row(&self, line: &str, is_ended: bool) -> Option<Measured> {
        let (last_name, _) = self.columns.last()?;
        let decimals = if last_name.starts_with("MsgRate") { 6 } else { 2 };
        let mut words = line.split_whitespace().rev().peekable();
        if !is_ended && !has_decimals(words.peek()?, decimals) {
            return None;
        }
        let mut measured = Measured::default();
        for (name, unit) in self.columns.iter().rev() {
            let word = words.next()?;
            // A deviation over too few samples is printed as `nan`.
            let value = number(word).or((name == "t_stdev").then_some(0.0))?;
            match (name.as_str(), *unit) {
                ("#bytes", _) => measured.size_bytes = word.parse().ok()?,
                ("#iterations", _) => measured.iterations = Some(word.parse::<u64>().ok()? as f64),
                ("BW average", "Gb/sec") => measured.gbit_s = Some(value),
                ("BW average", "MB/sec" | "MiB/sec") => {
                    measured.gbit_s = Some(value * GBIT_PER_MIB)
                }
                ("MsgRate", _) => measured.million_msgs_s = Some(value),
                ("tps average", _) => measured.round_trips_s = Some(value),
                (name, "usec") => measured.times.extend(latency_metric(name).zip(Some(value))),
                _ => {}
            }
        }
        Some(measured)
    }

    fn finish(self, rows: &mut Rows) {
        if !self.has_begun() || (self.is_closed && !self.sizes.is_empty()) {
            return;
        }
        let error = match (&self.error[..], self.is_closed) {
            ([], true) => "this end prints no results; import the client's output".into(),
            ([], false) => CUT_OFF.into(),
            (lines, _) => lines.join("; "),
        };
        self.setup.add_failure(&error, rows);
    }
}

/// Names have spaces in them, so a column ends at its unit, or is one of the few that have none.
fn columns(header: &str) -> Vec<(String, &str)> {
    const MOST_WORDS: usize = 40;
    let mut columns = Vec::new();
    let mut words = Vec::new();
    for word in header.split_whitespace().take(MOST_WORDS) {
        let (name, unit) = word.split_once('[').unwrap_or((word, ""));
        words.push(shortened(name));
        if !unit.is_empty() || name.starts_with('#') || words == ["tps", "average"] {
            columns.push((words.join(" "), unit.trim_end_matches(']')));
            words.clear();
        }
    }
    columns
}
