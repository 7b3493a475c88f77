//! The figures that transports are ranked by.

use super::Cell;
use crate::{Cost, Metric, Row};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Measure {
    Throughput,
    RoundTrip,
    /// Both ends' host CPU per GB.
    HostCpu,
    /// Both ends' process CPU per GB.
    ProcessCpu,
    Step,
}

impl Measure {
    /// Host CPU when all of `cells` that measured CPU have it, since process CPU misses interrupt
    /// work and so flatters zero-copy.
    pub fn cpu_for(cells: &[&Cell]) -> Self {
        let has = |cell: &Cell, measure: Self| {
            cell.rows.iter().all(|row| measure.of(row).is_some_and(|value| value > 0.0))
        };
        let mut ours = cells.iter().filter(|cell| cell.who.tool.is_none()).peekable();
        let host = ours.peek().is_some()
            && ours.all(|cell| has(cell, Self::HostCpu) || !has(cell, Self::ProcessCpu));
        if host { Self::HostCpu } else { Self::ProcessCpu }
    }

    pub fn of(self, row: &Row) -> Option<f64> {
        match self {
            Self::Throughput => row.figures.get(Metric::GbitS),
            Self::RoundTrip => row.figures.get(Metric::RttP50Us),
            Self::HostCpu | Self::ProcessCpu => row.per_gb(None, self.cost()),
            Self::Step => row.figures.get(Metric::StepUs),
        }
    }

    /// The column behind a CPU measure.
    pub fn cost(self) -> Cost {
        if self == Self::HostCpu { Cost::HostCpuS } else { Cost::ProcCpuS }
    }

    pub fn is_cpu(self) -> bool {
        matches!(self, Self::HostCpu | Self::ProcessCpu)
    }

    /// 1 where more is better, -1 where less is.
    pub fn sign(self) -> f64 {
        if self == Self::Throughput { 1.0 } else { -1.0 }
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Throughput => "throughput",
            Self::RoundTrip => "median round trip",
            Self::HostCpu => "host CPU",
            Self::ProcessCpu => "process CPU",
            Self::Step => "step time",
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Throughput => "Gbit/s",
            Self::RoundTrip | Self::Step => "µs",
            Self::HostCpu | Self::ProcessCpu => "CPU s/GB",
        }
    }
}
