//! Helpers that the test binaries share.

pub mod cli;
pub mod conformance;
pub mod faulty;
pub mod launch;
pub mod netns;
pub mod null_driver;
pub mod plugin;
pub mod restrictions;
pub mod verbs;
