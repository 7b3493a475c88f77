//! Helpers that the test binaries share.

pub mod conformance;
pub mod verbs;
