//! The result schema of wirecost, and everything that is computed from stored results:
//! statistics, verdicts, plots, reports, comparisons and importers. Nothing here opens a socket.
#![forbid(unsafe_code)]

mod derived;
mod error;
mod figures;
mod format;
mod row;
mod run;
pub mod stats;

pub use error::{Error, Result};
pub use figures::{Cost, End, Figures, Metric};
pub use format::format_size;
pub use row::{Conditions, Point, Row, Status, Text};
pub use run::{FORMAT_VERSION, Host, Nic, Run, RunInfo};
