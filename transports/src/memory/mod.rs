//! Payload memory.

mod host;

pub use host::HostBuffer;
