//! nccl-tests: one row for each size, from the out-of-place columns.

use std::collections::HashSet;

use super::{CUT_OFF, MAX_ROWS, Rows, Trial, lines, number, shortened, word_after};
use crate::Metric;

/// Test programs and our names for their operations. A name that ends another comes after it.
const PROGRAMS: [(&str, &str); 11] = [
    ("all_reduce_perf", "allreduce"),
    ("all_gather_perf", "allgather"),
    ("reduce_scatter_perf", "reduce-scatter"),
    ("alltoall_perf", "alltoall"),
    ("alltoallv_perf", "alltoallv"),
    ("broadcast_perf", "broadcast"),
    ("sendrecv_perf", "sendrecv"),
    ("hypercube_perf", "hypercube"),
    ("reduce_perf", "reduce"),
    ("scatter_perf", "scatter"),
    ("gather_perf", "gather"),
];
const TYPES: [&str; 9] = ["int", "uint", "half", "float", "double", "bfloat", "f8", "fp8", "char"];
/// Time, algorithm bandwidth, bus bandwidth and errors.
const GROUP: usize = 4;
/// Far more than any row has, with a launcher's prefix.
const MOST_WORDS: usize = 64;

pub(super) fn read(text: &str, rows: &mut Rows) {
    let mut run = Run::default();
    let mut next_workload = "";
    for (line, is_ended) in lines(text) {
        let is_banner = line.contains("nThread ") && line.contains(" nGpus ");
        let is_header = ["size", "algbw", "busbw"].iter().all(|word| line.contains(word));
        if is_banner || is_header {
            if run.has_table || (is_banner && run.has_begun) {
                std::mem::take(&mut run).finish(rows);
            }
            if !run.has_begun {
                run.workload = std::mem::take(&mut next_workload);
            }
            run.has_begun = true;
            if is_header {
                run.take_header(line);
            }
        } else if let Some((_, workload)) = PROGRAMS.iter().find(|(name, _)| line.contains(name))
            && !line.contains("concluded")
        {
            next_workload = workload;
        } else {
            run.take(line, is_ended);
        }
    }
    run.finish(rows);
}

/// A row of the table. A log message may split it over several lines.
struct Entry<'a> {
    size_bytes: u64,
    /// The data type and the reduction.
    variant: (&'a str, &'a str),
    /// `None` stands for `N/A`.
    figures: Vec<Option<f64>>,
}

#[derive(Default)]
struct Run<'a> {
    has_begun: bool,
    has_table: bool,
    has_footer: bool,
    workload: &'a str,
    network: &'a str,
    ranks: HashSet<u32>,
    hosts: HashSet<&'a str>,
    /// With `-C` the time column holds the time spent issuing the operations.
    times_the_cpu: bool,
    /// Positions of the `#wrong` columns among a row's figures. Older releases print a deviation.
    wrong_columns: Vec<usize>,
    failed_check: bool,
    entries: Vec<Entry<'a>>,
    error: Option<&'a str>,
}

impl<'a> Run<'a> {
    fn take_header(&mut self, line: &str) {
        self.has_table = true;
        self.times_the_cpu = line.contains("cputime");
        let names = line.split_whitespace().take(MOST_WORDS).skip_while(|it| !it.ends_with("time"));
        let wrong = names.enumerate().filter(|(_, name)| *name == "#wrong");
        self.wrong_columns = wrong.map(|(at, _)| at).collect();
    }

    fn take(&mut self, line: &'a str, is_ended: bool) {
        if let Some(verdict) = line.split_once("Out of bounds values") {
            self.has_footer = true;
            self.failed_check = verdict.1.contains("FAILED");
        } else if line.contains("Avg bus bandwidth") {
            self.has_footer = true;
        } else if let Some(rank) = word_after(line, " Rank ").filter(|_| line.contains(" Pid ")) {
            self.ranks.extend(rank.parse::<u32>());
            self.hosts.extend(word_after(line, " on "));
        } else if let Some(network) = word_after(line, "NCCL INFO Using network ") {
            self.network = network;
        } else if self.has_table && !self.has_footer && self.entries.len() <= MAX_ROWS {
            self.take_row(line, is_ended);
        }
        let signs = ["Test NCCL failure", "Test CUDA failure", "Test timeout"];
        if let Some(at) = signs.iter().find_map(|sign| line.find(sign)) {
            self.error.get_or_insert(shortened(&line[at..]));
        }
    }

    fn take_row(&mut self, line: &'a str, is_ended: bool) {
        // A message starts with `host:pid:tid [gpu]`, right where the row had got to.
        let message = line.find(" NCCL INFO").or_else(|| line.find(" NCCL WARN"));
        let mut words: Vec<&str> =
            line[..message.unwrap_or(line.len())].split_whitespace().take(MOST_WORDS).collect();
        let origin = words.iter().rposition(|word| word.starts_with('[') && word.ends_with(']'));
        let head = words.windows(3).position(|three| entry_size(three).is_some());
        if message.is_some() {
            let end = origin.unwrap_or_default().saturating_sub(1);
            words.truncate(end.max(head.map_or(0, |at| at + 3)));
        }
        let figure = |word: &&str| if *word == "N/A" { Some(None) } else { number(word).map(Some) };
        let Some(at) = head else {
            let mut rest: Vec<_> = words.iter().rev().map_while(figure).collect();
            let unfinished = self.entries.last_mut().filter(|it| it.figures.len() < 2 * GROUP);
            if let Some(entry) = unfinished.filter(|_| is_ended && rest.len() >= GROUP) {
                rest.reverse();
                // What does not fill a group is a launcher's rank number.
                entry.figures.extend(&rest[rest.len() % GROUP..]);
            }
            return;
        };
        let mut rest = &words[at + 3..];
        let mut skip = |is_skipped: fn(&str) -> bool| {
            let first = *rest.first().filter(|word| is_skipped(word))?;
            rest = &rest[1..];
            Some(first)
        };
        let reduction = skip(|word| word.starts_with(char::is_alphabetic)).unwrap_or_default();
        // The root. A time has a decimal point unless it has five digits.
        skip(|word| word.parse::<i32>().is_ok_and(|root| root < 10_000));
        let mut figures: Vec<_> = rest.iter().map_while(figure).collect();
        if message.is_some() && figures.len() == GROUP - 1 {
            figures.push(None);
        }
        let size_bytes = entry_size(&words[at..]).unwrap_or_default();
        let data_type = if message.is_some() && words.len() == at + 3 { "" } else { words[at + 2] };
        self.entries.push(Entry { size_bytes, variant: (data_type, reduction), figures });
    }

    fn describe(&self) -> Trial {
        let mut trial = Trial::from_tool("nccl-tests");
        trial.point.transport = "nccl".into();
        trial.point.workload = self.workload.into();
        trial.point.memory = "gpu".into();
        trial.point.ranks = self.ranks.iter().max().map(|last| last.saturating_add(1));
        if self.hosts.len() == 1 {
            trial.conditions.path = "same-host".into();
            trial.warn("all ranks ran on one host, so this is not a network result");
        } else {
            trial.conditions.path = if self.hosts.is_empty() { "" } else { "network" }.into();
            trial.conditions.engine = self.network.into();
        }
        trial
    }

    fn finish(self, rows: &mut Rows) {
        if !self.has_begun {
            return;
        }
        let base = self.describe();
        let whole = || self.entries.iter().filter(|entry| entry.figures.len() >= GROUP);
        let variants: HashSet<_> = whole().map(|entry| entry.variant).collect();
        let types: HashSet<_> =
            variants.iter().map(|it| it.0).filter(|it| !it.is_empty()).collect();
        let reductions: HashSet<_> =
            variants.iter().map(|it| it.1).filter(|it| !it.is_empty()).collect();
        for entry in whole() {
            let mut trial = base.clone();
            trial.point.size_bytes = Some(entry.size_bytes);
            // Rows of other types or reductions are other points, not repeats.
            if types.len() > 1 || reductions.len() > 1 {
                let name = [self.workload, entry.variant.0, entry.variant.1].map(shortened);
                trial.point.workload = name.join("-").trim_matches('-').into();
            }
            let is_wrong = |at: &usize| entry.figures.get(*at) > Some(&Some(0.0));
            if self.wrong_columns.iter().any(is_wrong)
                || (self.failed_check && self.wrong_columns.is_empty())
            {
                rows.failed(trial, "nccl-tests found wrong values in the result");
                continue;
            }
            trial.figures.set(Metric::StepUs, entry.figures[0].filter(|_| !self.times_the_cpu));
            // 0.00 is a rate too small for the column, not a measurement of nothing.
            trial.figures.set(Metric::AlgbwGbyteS, entry.figures[1].filter(|&rate| rate > 0.0));
            trial.figures.set(Metric::BusbwGbyteS, entry.figures[2].filter(|&rate| rate > 0.0));
            rows.ok(trial);
        }
        if !self.has_footer || whole().next().is_none() {
            rows.failed(base, self.error.unwrap_or(CUT_OFF));
        }
    }
}

/// The size, if the words are a size, a count and a data type.
fn entry_size(words: &[&str]) -> Option<u64> {
    let [size, count, data_type, ..] = words else { return None };
    if !TYPES.iter().any(|name| data_type.starts_with(name)) || count.parse::<u64>().is_err() {
        return None;
    }
    // A size that fills its column touches a launcher's prefix.
    size.rsplit(':').next()?.parse().ok()
}
