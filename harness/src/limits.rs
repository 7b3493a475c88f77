//! The stated limits. The controller and the agent both enforce them.

use std::time::Duration;

pub const MESSAGE_BYTES: u64 = 8 << 30;
pub const MIN_CHUNK_BYTES: u64 = 4 << 10;
pub const CHUNK_BYTES: u64 = 256 << 20;
pub const CHANNELS: u64 = 256;
pub const SOCKETS: u64 = 1024;
/// Channels × sockets × peers of one worker.
pub const CONNECTIONS: u64 = 4096;
pub const BATCH: u64 = 65_536;
pub const WINDOW: u64 = 4096;
pub const RANKS: u64 = 64;
pub const PAIRS: u64 = 32;
/// Worker processes that one agent runs at once.
pub const WORKERS: usize = 128;
pub const HOSTS: usize = 4096;
pub const LAYERS: u64 = 1024;
pub const POINTS: u64 = 100_000;
pub const REPEATS: u64 = 1000;
/// Payload buffers of all workers on one host.
pub const BUFFER_BYTES: u64 = 256 << 30;
pub const DURATION: Duration = Duration::from_secs(24 * 3600);
pub const SPEC_FILE_BYTES: u64 = 1 << 20;
