//! The result schema of wirecost, and everything that is computed from stored results:
//! statistics, verdicts, plots, reports, comparisons and importers. Nothing here opens a socket.
#![forbid(unsafe_code)]

pub mod compare;
mod derived;
mod error;
mod figures;
mod folder;
mod format;
mod import;
mod row;
mod run;
pub mod stats;
mod table;

pub use error::{Error, Result};
pub use figures::{Cost, End, Figures, Metric};
pub use folder::{
    RESULTS_FILE, RUN_FILE, RUNS_FILE, load, load_runs, read_run_info, write_run_info, write_runs,
};
pub use format::format_size;
pub use row::{Conditions, Point, Row, Status, Text};
pub use run::{FORMAT_VERSION, Host, Nic, Run, RunInfo};
pub use table::{ResultsWriter, read_results, write_results};
