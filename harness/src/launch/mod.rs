//! Gets agents running on a sweep's hosts, through the launcher that the user already has.

mod meeting;
mod rank;
mod ssh;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

pub use self::meeting::Meeting;
pub use self::rank::Rank;
pub use self::ssh::serve_ssh_session;
use crate::agent::AgentSettings;
use crate::control::{AgentAddress, Contact, Token};

/// The agents that `--peer` or `--ssh` names. None is contacted yet.
pub fn named_agents(
    peers: &[String],
    ssh_hosts: &[String],
    token: Option<&Token>,
    settings: &AgentSettings,
) -> Result<Vec<Arc<dyn Contact>>> {
    // The first host sends, and two flags would leave open which that is.
    ensure!(
        peers.is_empty() || ssh_hosts.is_empty(),
        "--peer and --ssh cannot be mixed; name every host with one of them"
    );
    if peers.is_empty() {
        return ssh::contacts(ssh_hosts, settings.plugin.as_deref());
    }
    let contact = |peer: &String| -> Result<Arc<dyn Contact>> {
        Ok(Arc::new(AgentAddress::parse(peer, token.cloned()).context("--peer")?))
    };
    peers.iter().map(contact).collect()
}
