//! Helpers that the test binaries share.

pub mod conformance;
pub mod plugin;
pub mod restrictions;
pub mod verbs;
