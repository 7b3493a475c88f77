//! The measured loop.

use wirecost_tests::conformance::CountingAllocator;
use wirecost_tests::null_driver::{PINGPONG, STREAMS};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

#[test]
fn every_pass_moves_its_messages_and_allocates_nothing() {
    for case in STREAMS.into_iter().chain([PINGPONG]) {
        let messages = case.drive(|pass| {
            let before = CountingAllocator::count();
            (0..1000).for_each(|_| pass());
            assert_eq!(CountingAllocator::count(), before, "{}", case.name);
        });
        assert_eq!(messages, 1000 * case.messages_per_pass(), "{}", case.name);
    }
}
