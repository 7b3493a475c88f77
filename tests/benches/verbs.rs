//! Our own cost per message on RoCE, over a provider that does nothing.
//!
//! One iteration is one message, and holds the work of both ends and of the provider: queueing,
//! posting, reaping, delivering, rearming and credits. The target is 25 ns; at 400 Gbit/s a 4 KiB
//! message takes 82 ns.

use std::time::Instant;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use wirecost_tests::verbs::{MODES, NullProvider, connect, plan, transfer};

const PIECE_BYTES: usize = 4096;

fn post_and_reap(criterion: &mut Criterion) {
    let Some(_) = NullProvider::install() else { return };
    let mut group = criterion.benchmark_group("verbs_post_and_reap");
    group.throughput(Throughput::Elements(1));
    for name in MODES {
        let plans = [plan(PIECE_BYTES, true, false), plan(PIECE_BYTES, false, true)];
        let mut ends = connect(name, plans).unwrap();
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|messages| {
                let start = Instant::now();
                transfer(ends.each_mut(), PIECE_BYTES, messages).unwrap();
                start.elapsed()
            });
        });
    }
    group.finish();
}

criterion_group!(benches, post_and_reap);
criterion_main!(benches);
