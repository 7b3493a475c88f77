//! A histogram of round-trip times, to three significant digits.

use hdrhistogram::Histogram;

const LONGEST_NS: u64 = 120_000_000_000;

/// Counts are 64 bits wide, and histograms are merged before any percentile is taken.
#[derive(Clone, Debug)]
pub struct RoundTrips(Histogram<u64>);

impl Default for RoundTrips {
    fn default() -> Self {
        Self(Histogram::new_with_max(LONGEST_NS, 3).expect("the bounds are valid"))
    }
}

impl RoundTrips {
    #[inline]
    pub fn record(&mut self, span_ns: u64) {
        self.0.saturating_record(span_ns);
    }

    /// `(nanoseconds, count)` of every bucket in use.
    pub fn counts(&self) -> Vec<(u64, u64)> {
        self.0.iter_recorded().map(|at| (at.value_iterated_to(), at.count_at_value())).collect()
    }

    pub fn add(&mut self, counts: &[(u64, u64)]) {
        for &(nanoseconds, count) in counts {
            self.0.saturating_record_n(nanoseconds, count);
        }
    }

    pub fn samples(&self) -> u64 {
        self.0.len()
    }

    /// None where so few trips were timed that none lies beyond the quantile.
    pub fn quantile_us(&self, quantile: f64) -> Option<f64> {
        let tail = quantile.min(1.0 - quantile);
        let least_samples = if tail > 0.0 && tail < 0.5 { (1.0 / tail).round() as u64 } else { 1 };
        (self.samples() >= least_samples).then(|| self.0.value_at_quantile(quantile) as f64 / 1e3)
    }

    pub fn mean_us(&self) -> Option<f64> {
        (self.samples() > 0).then(|| self.0.mean() / 1e3)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_beyond_32_bits_keep_their_percentiles() {
        let mut trips = RoundTrips::default();
        trips.add(&[(1000, 199 << 32), (2000, 1 << 32)]);
        assert_eq!(trips.samples(), 200 << 32);
        assert_eq!(trips.quantile_us(0.99), Some(1.0));
        assert_eq!(trips.quantile_us(0.999), Some(2.0));
    }

    #[test]
    fn a_tail_needs_enough_samples() {
        let mut trips = RoundTrips::default();
        assert_eq!(trips.quantile_us(0.5), None);
        trips.add(&[(1000, 100)]);
        assert_eq!((trips.quantile_us(0.99), trips.quantile_us(0.999)), (Some(1.0), None));
    }
}
