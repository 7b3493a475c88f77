//! The conformance suite over the kernel's verbs. `scripts/roce-tests` runs it in a VM, once on
//! a clean link and once on one that loses packets.

use wirecost_tests::conformance::{CountingAllocator, Subject};
use wirecost_tests::conformance_tests;
use wirecost_tests::verbs::vm_sites;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

fn across_the_link(backend: &str) -> Result<Subject, String> {
    let emulated = Subject { scale: 0.25, max_sockets: 64, ..Subject::new(backend) };
    let exemptions = vec![("strangers".into(), "a queue pair listens on no port".into())];
    Ok(Subject { sites: vm_sites()?, required: true, exemptions, ..emulated })
}

conformance_tests!(roce_send, across_the_link("roce-send"));
conformance_tests!(roce_write, across_the_link("roce-write"));
conformance_tests!(roce_read, across_the_link("roce-read"));
