//! What the harness itself costs: its loop over a transport that does nothing, and `--verify`.

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use wirecost::internals::workload::Pattern;
use wirecost_tests::null_driver::{PINGPONG, STREAMS};

const VERIFIED_BYTES: usize = 512 << 10;

fn loops(criterion: &mut Criterion) {
    for (group, cases) in [("driver", &STREAMS[..]), ("round-trip", &[PINGPONG])] {
        let mut group = criterion.benchmark_group(group);
        for case in cases {
            group.throughput(Throughput::Elements(case.messages_per_pass()));
            case.drive(|pass| {
                group.bench_function(case.name, |bencher| bencher.iter(&mut *pass));
            });
        }
    }
}

fn verifier(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("verifier");
    group.throughput(Throughput::Bytes(VERIFIED_BYTES as u64));
    let mut piece = vec![0; VERIFIED_BYTES];
    group.bench_function("fill", |bencher| {
        bencher.iter(|| Pattern::new(1).fill(black_box(&mut piece)))
    });
    Pattern::new(1).fill(&mut piece);
    group.bench_function("check", |bencher| {
        bencher.iter(|| Pattern::new(1).check(black_box(&piece)).unwrap())
    });
}

criterion_group!(benches, loops, verifier);
criterion_main!(benches);
