//! The doctor asks the agents what a sweep would ask them, and judges the answers.
//! These types are the layout of `--json`.

mod checks;
mod examination;
mod text;

use std::net::IpAddr;

use anyhow::{Result, ensure};
use serde::Serialize;
use wirecost_reports::Nic;
use wirecost_transports::Error;

pub use self::examination::Examination;
use self::examination::RdmaPort;
use crate::agent::AgentSettings;
use crate::control::messages::{Description, Reply, SiteChoice, Work};
use crate::host::{GpuPlace, format_cpu_list};
use crate::sweep::{Fleet, Hosts, ask_workers, in_parallel};

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// It works, but may skew or slow a sweep.
    Warning,
    Unavailable,
}

#[derive(Clone, Debug, Serialize)]
struct Finding {
    name: &'static str,
    status: Status,
    detail: String,
    fix: Option<String>,
}

impl Finding {
    fn ok(name: &'static str, detail: String) -> Self {
        Self { name, status: Status::Ok, detail, fix: None }
    }

    fn of(name: &'static str, found: Result<String, Error>) -> Self {
        match found {
            Ok(detail) => Self::ok(name, detail),
            Err(Error { cause, fix, .. }) => {
                Self { name, status: Status::Unavailable, detail: cause, fix }
            }
        }
    }

    /// Makes it a warning if `it_is_so`.
    fn warn_if(mut self, it_is_so: bool, consequence: &str, fix: impl Into<String>) -> Self {
        if it_is_so {
            (self.status, self.fix) = (Status::Warning, Some(fix.into()));
            self.detail += &format!("; {consequence}");
        }
        self
    }
}

#[derive(Debug, Serialize)]
struct Gpu {
    model: String,
    #[serde(flatten)]
    place: GpuPlace,
}

#[derive(Debug, Default, Serialize)]
struct HostDiagnosis {
    name: String,
    /// Why the host could not be examined. All else is empty then.
    error: Option<String>,
    kernel: Option<String>,
    cpu_model: Option<String>,
    allowed_cpus: Option<String>,
    /// None where an interface was named.
    data_address: Option<IpAddr>,
    transports: Vec<Finding>,
    checks: Vec<Finding>,
    nics: Vec<Nic>,
    gpus: Vec<Gpu>,
    rdma_ports: Vec<RdmaPort>,
}

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    format_version: u32,
    wirecost_version: &'static str,
    hosts: Vec<HostDiagnosis>,
    between_hosts: Vec<Finding>,
}

/// The interfaces that the user named for data.
pub struct Interfaces {
    pub first: Option<String>,
    pub others: Option<String>,
}

impl Diagnosis {
    pub fn make(hosts: &Hosts, interfaces: &Interfaces, settings: &AgentSettings) -> Result<Self> {
        let mut fleet = Fleet::open(hosts, None, settings)?;
        let named = |node: usize| if node == 0 { &interfaces.first } else { &interfaces.others };
        for (index, node) in fleet.nodes.iter().enumerate() {
            if let Some((name, description)) = named(index).as_ref().zip(node.description.as_ref())
            {
                let choices = description.interfaces.join(", ");
                ensure!(
                    description.interfaces.contains(name),
                    "{} has no interface `{name}`; choose from {choices}",
                    node.label
                );
            }
        }
        // Before any probe of ours makes a host busy.
        fleet.measure_idle();
        let names: Vec<&str> = settings.backends.iter().map(|backend| backend.name()).collect();
        let hosts = in_parallel((0..fleet.nodes.len()).collect(), |index| {
            let site = SiteChoice { interface: named(index).clone(), ..SiteChoice::default() };
            let name = fleet.nodes[index].label.clone();
            match examine(&fleet, index, site, &names) {
                Ok(found) => HostDiagnosis { name, ..found },
                Err(error) => HostDiagnosis { name, error: Some(error), ..Default::default() },
            }
        });
        Ok(Self {
            format_version: FORMAT_VERSION,
            wirecost_version: env!("CARGO_PKG_VERSION"),
            between_hosts: checks::between(&hosts),
            hosts,
        })
    }

    /// Whether every host was examined.
    pub fn is_complete(&self) -> bool {
        self.hosts.iter().all(|host| host.error.is_none())
    }
}

fn examine(
    fleet: &Fleet,
    index: usize,
    site: SiteChoice,
    transports: &[&'static str],
) -> Result<HostDiagnosis, String> {
    let node = &fleet.nodes[index];
    let link = node.link()?;
    let description = node.description.as_ref().ok_or("it did not describe itself")?;
    let Description { host, topology, .. } = description;
    let probes = fleet.probe(&[(index, site.clone())], transports).remove(0);
    let examination = ask_workers(link, &site, vec![Work::Examine], |reply| match reply {
        Reply::Examined(examination) => Some(*examination),
        _ => None,
    })
    .remove(0);
    node.link()?;

    let interface = site.interface.as_ref().or(description.interface.as_ref());
    let nics =
        host.nics.iter().map(|nic| Nic { used: Some(&nic.name) == interface, ..nic.clone() });
    let nics: Vec<Nic> = nics.collect();
    let mut checks = checks::of_examination(&examination);
    checks.extend(checks::of_host(description, &nics, fleet.idle_busy_cores(host)));
    let gpus = host.gpus.iter().cloned().zip(topology.gpus.iter().cloned());
    Ok(HostDiagnosis {
        kernel: Some(host.kernel.clone()),
        cpu_model: Some(host.cpu_model.clone()),
        allowed_cpus: Some(format_cpu_list(&topology.allowed_cpus)),
        data_address: site.interface.is_none().then_some(description.ip),
        transports: transports
            .iter()
            .zip(probes)
            .map(|(name, found)| Finding::of(name, found))
            .collect(),
        checks,
        nics,
        gpus: gpus.map(|(model, place)| Gpu { model, place }).collect(),
        rdma_ports: examination.and_then(|found| found.rdma_ports).unwrap_or_default(),
        ..HostDiagnosis::default()
    })
}
