//! Lines for the user. A closed pipe or terminal must not end a sweep or an agent.

use std::fmt::Display;
use std::io::{self, Write};

/// A line on standard error.
pub fn tell(line: impl Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// A line on standard output.
pub fn print(line: impl Display) {
    let _ = io::stdout().write_all(format!("{line}\n").as_bytes());
}
