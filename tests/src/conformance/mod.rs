//! The one suite that every transport must pass.
//!
//! ```no_run
//! use wirecost_tests::conformance::{CountingAllocator, Subject};
//!
//! #[global_allocator]
//! static ALLOCATOR: CountingAllocator = CountingAllocator;
//!
//! wirecost_tests::conformance_tests!(tcp, Ok(Subject::new("tcp")));
//! ```
//!
//! Each [`Scenario`] runs in a child process under a deadline, one thread for each engine, because
//! plugins read their settings once and may hang or exit.

mod allocations;
pub mod cases;
mod child;
mod driver;
mod lanes;
mod pair;
mod pattern;
mod scenario;
mod strangers;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use wirecost_transports::{Backend, Memory, Site, backends};

pub use allocations::CountingAllocator;
pub use child::{isolated, run, skip_in_part};
pub use driver::{Observed, exchange};
pub use pair::with_peer;
pub use scenario::{Scenario, Traffic, Twist};

/// A transport under test, and where it runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subject {
    /// The name in the registry.
    pub backend: String,
    /// The two ends. A third engine shares the first.
    pub sites: [Site; 2],
    /// Where the payload starts and ends.
    pub memory: Memory,
    /// Multiplies the number of pieces in every scenario.
    pub scale: f64,
    /// Scenarios use no more sockets than this.
    pub max_sockets: u32,
    /// How long one scenario may take.
    pub deadline: Duration,
    /// More variables for the child process. They override the back end's.
    pub environment: Vec<(String, String)>,
    /// A host that cannot run the transport fails the test, instead of skipping it.
    pub required: bool,
    /// The child gives up root, and runs under the default memlock limit.
    pub ordinary_user: bool,
    /// Scenarios that do not apply, by name, each with the reason.
    pub exemptions: Vec<(String, String)>,
}

impl Subject {
    /// The named back end on loopback, in host memory, at full scale.
    pub fn new(backend: &str) -> Self {
        Self {
            backend: backend.into(),
            sites: Default::default(),
            memory: Memory::Host,
            scale: 1.0,
            max_sockets: 1024,
            deadline: Duration::from_secs(60),
            environment: Vec::new(),
            required: false,
            ordinary_user: false,
            exemptions: Vec::new(),
        }
    }

    /// The back end that it names.
    pub fn backend(&self) -> &'static dyn Backend {
        let found = backends().into_iter().find(|backend| backend.name() == self.backend);
        found.unwrap_or_else(|| panic!("no back end is called {}", self.backend))
    }
}

/// Declares a module with one `#[test]` for each of [`cases`].
///
/// The expression gives a `Result<Subject, String>`, whose error is the reason to skip. Only the
/// parent process evaluates it.
#[macro_export]
macro_rules! conformance_tests {
    ($module:ident, $subject:expr) => {
        $crate::conformance_tests!(
            $module,
            $subject,
            [
                odd_sizes,
                many_sockets,
                both_directions,
                ping_pong,
                mesh,
                slow_reader,
                buffers_are_not_reused_early,
                flipped_byte_is_caught,
                waits,
                byte_totals,
                pages,
                receive_modes,
                ipv6,
                strangers,
                peer_death,
                drop_without_quiesce
            ]
        );
    };
    ($module:ident, $subject:expr, [$($case:ident),+]) => {
        mod $module {
            #[allow(unused_imports)]
            use super::*;

            $(#[test]
            fn $case() {
                $crate::conformance::run(
                    concat!(module_path!(), "::", stringify!($case)),
                    || $subject,
                    &$crate::conformance::cases::$case(),
                );
            })+
        }
    };
}
