//! The figures that transports are ranked by.

use super::Cell;
use crate::{Cost, Metric, Row};

/// When other work takes this share of a host's CPUs, its busy time says little about ours.
const CROWDED_SHARE: f64 = 0.25;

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
    /// Host CPU, since process CPU misses interrupt work and so flatters zero-copy. Process CPU
    /// when one of `cells` lacks a credible host figure.
    pub fn cpu_for(cells: &[&Cell]) -> Self {
        let is_credible = |cell: &Cell| {
            let mut hosts = cell.info.into_iter().flat_map(|info| &info.hosts).take(2);
            let crowded =
                hosts.any(|host| host.idle_busy_cores > Some(CROWDED_SHARE * f64::from(host.cpus)));
            let positive = |row: &&Row| Self::HostCpu.of(row).is_some_and(|value| value > 0.0);
            cell.mean(Self::ProcessCpu).is_none() || (!crowded && cell.rows.iter().all(positive))
        };
        let mut ours = cells.iter().filter(|cell| cell.who.tool.is_none()).peekable();
        let host = ours.peek().is_some() && ours.all(|cell| is_credible(cell));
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
