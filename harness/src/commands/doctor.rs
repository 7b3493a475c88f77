//! `wirecost doctor`: what can run on these hosts, and what stands in the way.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use wirecost_transports::Backend;

use crate::agent::AgentSettings;
use crate::console::print;
use crate::control::Token;
use crate::doctor::{Diagnosis, Interfaces};
use crate::sweep::{Hosts, INTERRUPTED};
use crate::{launch, signals};

const EXAMPLES: &str = "\
Exit status: 0 every host was examined, whatever was found; 1 a host did not answer; 2 bad input.

Examples:
  wirecost doctor                     this host
  wirecost doctor --peer node2        and the agent on node2, and how the two fit together
  wirecost doctor --ssh node1,node2   two hosts that need only sshd";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct DoctorArgs {
    /// A running agent. One: this host is examined too. More: only they are
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    peer: Vec<String>,
    /// Like --peer, but the agent is copied there and started through ssh
    #[arg(long, value_name = "[USER@]HOST", value_delimiter = ',')]
    ssh: Vec<String>,
    /// The agents' shared token [default: $WIRECOST_TOKEN]
    #[arg(long, value_name = "PATH")]
    token_file: Option<PathBuf>,
    /// The NCCL net plugin here and on --ssh hosts [default: looked for in the usual places]
    #[arg(long, value_name = "PATH")]
    plugin: Option<PathBuf>,
    /// The first host's interface for data [default: that of the control connection]
    #[arg(long, value_name = "NAME")]
    interface: Option<String>,
    /// The same for the other hosts
    #[arg(long, value_name = "NAME")]
    peer_interface: Option<String>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

fn without_blanks(names: &[String]) -> Vec<String> {
    names.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect()
}

pub fn run(args: DoctorArgs, backends: &[&'static dyn Backend]) -> Result<ExitCode> {
    let token = Token::load(args.token_file.as_deref())?;
    let settings = AgentSettings { backends: backends.into(), plugin: args.plugin };
    let (peers, ssh_hosts) = (without_blanks(&args.peer), without_blanks(&args.ssh));
    let hosts =
        Hosts::of_peers(launch::named_agents(&peers, &ssh_hosts, token.as_ref(), &settings)?);
    let interfaces = Interfaces { first: args.interface, others: args.peer_interface };
    // An ssh that is asking for a password must be ended, or it would keep the terminal.
    signals::catch_interrupts();
    let diagnosis = Diagnosis::make(&hosts, &interfaces, &settings)?;
    if signals::interrupted() {
        return Ok(INTERRUPTED.into());
    }
    if args.json {
        print(serde_json::to_string_pretty(&diagnosis)?);
    } else {
        print(&diagnosis);
    }
    Ok(if diagnosis.is_complete() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
