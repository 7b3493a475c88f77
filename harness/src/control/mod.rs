//! The control connection between a controller and an agent.

pub mod frame;
pub mod greeting;
mod link;
pub mod messages;
mod outlet;
mod token;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use link::{AgentAddress, AgentLink, Contact, Exchange, Heard};
pub use outlet::Outlet;
pub use token::Token;

pub const DEFAULT_PORT: u16 = 7433;

/// Every party writes at least this often, so that silence means trouble.
pub const BEAT_INTERVAL: Duration = Duration::from_millis(500);

/// A party that is silent for this long is taken for stopped or cut off.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(6);

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
