//! Our own cost per message on RoCE, over a provider that does nothing.
//!
//! One iteration is one message at one end: queueing, posting and reaping it at the sender, or
//! reaping, delivering, rearming and crediting it at the receiver. Between two hosts the dearer end
//! sets the rate. Both figures include the provider's work, so they bound ours from above. The
//! target is 25 ns; at 400 Gbit/s a 4 KiB message takes 82 ns.

use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use wirecost_tests::verbs::{MODES, NullProvider, connect, plan};
use wirecost_transports::{Transport, Wait};

const PIECE_BYTES: usize = 4096;
const ENDS: [&str; 2] = ["sender", "receiver"];

/// The time that each end spends on `messages`. They take turns, a batch at a time.
fn time_each_end([from, to]: &mut [Box<dyn Transport>; 2], messages: u64) -> [Duration; 2] {
    let (mut unsent, mut awaited) = (messages, messages);
    let (mut spent, mut turn_began) = ([Duration::ZERO; 2], Instant::now());
    let mut end_turn = |end: usize| {
        let now = Instant::now();
        spent[end] += now - std::mem::replace(&mut turn_began, now);
    };
    while awaited > 0 {
        unsent -= u64::from(from.send(0, PIECE_BYTES, unsent.min(1 << 20) as u32, None).unwrap());
        from.progress(Wait::Poll, &mut |_| {}).unwrap();
        end_turn(0);
        to.progress(Wait::Poll, &mut |_| awaited -= 1).unwrap();
        end_turn(1);
    }
    spent
}

fn post_and_reap(criterion: &mut Criterion) {
    let Some(_) = NullProvider::install() else { return };
    let mut group = criterion.benchmark_group("verbs_post_and_reap");
    group.throughput(Throughput::Elements(1));
    for name in MODES {
        let plans = [plan(PIECE_BYTES, true, false), plan(PIECE_BYTES, false, true)];
        let mut engines = connect(name, plans).unwrap();
        for (index, end) in ENDS.into_iter().enumerate() {
            group.bench_function(format!("{name}/{end}"), |bencher| {
                bencher.iter_custom(|messages| time_each_end(&mut engines, messages)[index]);
            });
        }
    }
    group.finish();
}

criterion_group!(benches, post_and_reap);
criterion_main!(benches);
