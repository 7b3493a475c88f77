//! The agent: it runs workers for one controller at a time.

mod child;
mod listener;
mod session;

use std::path::PathBuf;

use wirecost_transports::{Backend, Error};

pub use self::listener::{Lobby, listen, serve};
pub use self::session::{Parting, run_session};

/// What an agent's own user decides, and no controller can change.
#[derive(Clone)]
pub struct AgentSettings {
    pub backends: Vec<&'static dyn Backend>,
    pub plugin: Option<PathBuf>,
}

pub fn find_backend(
    backends: &[&'static dyn Backend],
    name: &str,
) -> Result<&'static dyn Backend, Error> {
    backends.iter().copied().find(|backend| backend.name() == name).ok_or_else(|| {
        Error::unavailable(format!("this build has no transport `{}`", name.escape_debug()))
            .with_fix("run the same binary on every host")
    })
}
