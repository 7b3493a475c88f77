//! The wirecost harness.

pub mod host;
pub mod measure;
