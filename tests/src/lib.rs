//! Helpers that the test binaries share.

pub mod conformance;
