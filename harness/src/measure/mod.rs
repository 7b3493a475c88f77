//! What a trial costs one end: process CPU, host CPU, counters and samples.
