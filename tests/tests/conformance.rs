//! The conformance suite over the socket transports.

use wirecost_tests::conformance::{CountingAllocator, Subject};
use wirecost_tests::conformance_tests;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// Every socket transport must work without privileges, under the default memlock limit.
fn ordinary(backend: &str) -> Result<Subject, String> {
    Ok(Subject { ordinary_user: true, ..Subject::new(backend) })
}

conformance_tests!(tcp, ordinary("tcp"));
conformance_tests!(tcp_zc, ordinary("tcp-zc"));
conformance_tests!(tcp_splice, ordinary("tcp-splice"));
conformance_tests!(uring, ordinary("uring"));
conformance_tests!(uring_zc, ordinary("uring-zc"));
