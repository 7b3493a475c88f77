//! perftest's `--out_json`. Many releases leave out quotes or add commas, so this reads
//! `key: value` pairs and not JSON.

use super::{GBIT_PER_MIB, Measured, SETTINGS, Setup, latency_metric};
use crate::import::{CUT_OFF, Rows, number, shortened};

/// A pair counts only once one of these follows it, so a value that was cut is never read.
const PAIR_ENDS: [char; 5] = [',', '\n', '\r', '{', '}'];

pub(super) fn read(text: &str, rows: &mut Rows) {
    if !text.contains("test_info") {
        return;
    }
    let mut report = Report::default();
    for pair in text.split_inclusive(PAIR_ENDS).filter_map(|pair| pair.strip_suffix(PAIR_ENDS)) {
        let Some((key, value)) = pair.split_once(':') else { continue };
        let [key, value] = [key, value].map(|word| shortened(word.trim().trim_matches('"')));
        if key == "test_info" && report.has_info {
            std::mem::take(&mut report).finish(rows);
        } else if key == "results" && report.size_bytes.is_some() {
            let next = Report { setup: report.setup.clone(), has_info: true, ..Report::default() };
            std::mem::replace(&mut report, next).finish(rows);
        }
        report.take(key, value);
    }
    report.finish(rows);
}

#[derive(Default)]
struct Report<'a> {
    has_info: bool,
    setup: Setup<'a>,
    size_bytes: Option<u64>,
    bandwidth: Option<f64>,
    measured: Measured,
}

impl<'a> Report<'a> {
    fn take(&mut self, key: &str, value: &'a str) {
        let measured = &mut self.measured;
        match key {
            "test_info" => self.has_info = true,
            "test" => self.setup.title = value,
            "cuda_device" => self.setup.uses_gpu = true,
            "Test with events" => self.setup.waits_for_events = true,
            "MsgSize" => self.size_bytes = number(value).map(|size| size as u64),
            "n_iterations" => measured.iterations = number(value),
            "BW_average" => self.bandwidth = number(value),
            "MsgRate" => measured.million_msgs_s = number(value),
            "tps_average" => measured.round_trips_s = number(value),
            _ => {
                measured.times.extend(latency_metric(key).zip(number(value)));
                let spaced = key.replace('_', " ");
                if let Some(at) = SETTINGS.iter().position(|name| *name == spaced) {
                    self.setup.values[at] = value;
                }
            }
        }
    }

    fn finish(mut self, rows: &mut Rows) {
        if !self.setup.title.ends_with("Test") {
            return;
        }
        let measured = &mut self.measured;
        let is_whole = match self.setup.title.contains("Latency") {
            true => measured.times.len() >= 6 || measured.round_trips_s.is_some(),
            false => measured.million_msgs_s.is_some(),
        };
        let Some(size_bytes) = self.size_bytes.filter(|_| is_whole) else {
            return self.setup.add_failure(CUT_OFF, rows);
        };
        measured.size_bytes = size_bytes;
        measured.gbit_s = self.bandwidth.zip(measured.implied_gbit_s()).and_then(to_gbit_s);
        self.setup.add_row(measured, rows);
    }
}

/// The file names no unit. Gbit/s and MiB/s are 119 times apart, so the message rate tells which.
fn to_gbit_s((printed, implied_gbit_s): (f64, f64)) -> Option<f64> {
    let readings = [printed, printed * GBIT_PER_MIB];
    readings.into_iter().find(|gbit_s| (0.5..2.0).contains(&(gbit_s / implied_gbit_s)))
}
