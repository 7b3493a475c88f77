//! One module for each command: its arguments, and what it does with them.

pub mod serve;
pub mod sweep;
