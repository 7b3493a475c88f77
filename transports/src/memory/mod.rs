//! Payload memory.

mod host;
mod region;

pub use host::HostBuffer;
pub use region::Region;
