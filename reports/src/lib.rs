//! The result schema of wirecost, and everything that is computed from stored results:
//! statistics, verdicts, plots, reports, comparisons and importers. Nothing here opens a socket.
#![forbid(unsafe_code)]

mod error;
mod figures;
mod row;
mod run;

pub use error::{Error, Result};
pub use figures::{Cost, End, Figures, Metric};
pub use row::{Conditions, Point, Row, Status, Text};
pub use run::{FORMAT_VERSION, Host, Nic, Run, RunInfo};
