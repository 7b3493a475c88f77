//! Each socket transport on loopback, without the harness: two engines on two threads.

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use wirecost_tests::conformance::{Scenario, Subject, Traffic, with_peer};
use wirecost_transports::{Result, Transport, Wait};

const TRANSPORTS: [&str; 5] = ["tcp", "tcp-zc", "tcp-splice", "uring", "uring-zc"];
/// Several deliveries, so that no iteration is over before it has made a call.
const STREAM_BYTES: usize = 4 << 20;
const PING_BYTES: usize = 64;

/// Takes `bytes` from the arrivals, and leaves any more in `surplus`.
fn receive(engine: &mut dyn Transport, surplus: &mut usize, bytes: usize) -> Result<()> {
    while *surplus < bytes {
        engine.progress(Wait::TICK, &mut |delivery| *surplus += delivery.len)?;
    }
    *surplus -= bytes;
    Ok(())
}

fn send_ping(engine: &mut dyn Transport) -> Result<()> {
    while engine.send(0, PING_BYTES, 1, None)? == 0 {
        engine.progress(Wait::TICK, &mut |_| unreachable!("nothing is in flight"))?;
    }
    Ok(())
}

fn report_skip(transport: &str, outcome: Result<()>) {
    if let Err(error) = outcome {
        eprintln!("skipped {transport}: {error}");
    }
}

fn stream(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("stream");
    group.throughput(Throughput::BytesDecimal(STREAM_BYTES as u64));
    let shapes = [
        ("1KiB", 1 << 10, 1, 128),
        ("1KiB-64-sockets", 1 << 10, 64, 64),
        ("512KiB", 512 << 10, 1, 8),
    ];
    for (shape, piece_bytes, sockets, window) in shapes {
        let plain = Scenario::new(shape, &[piece_bytes], 0);
        let scenario =
            Scenario { traffic: Traffic::Backward, inspect: false, sockets, window, ..plain };
        let flood = |engine: &mut dyn Transport| {
            for lane in 0..sockets as usize {
                engine.send(lane, piece_bytes, window, None)?;
            }
            engine.progress(Wait::TICK, &mut |_| {}).map(drop)
        };
        for transport in TRANSPORTS {
            let outcome = with_peer(&Subject::new(transport), &scenario, flood, |engine| {
                let mut surplus = 0;
                group.bench_function(BenchmarkId::new(transport, shape), |bencher| {
                    bencher.iter(|| receive(engine, &mut surplus, STREAM_BYTES).expect("a stream"));
                });
                Ok(())
            });
            report_skip(transport, outcome);
        }
    }
    group.finish();
}

fn round_trip(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("round-trip");
    let plain = Scenario::new("64B", &[PING_BYTES], 0);
    let scenario = Scenario { traffic: Traffic::PingPong, inspect: false, ..plain };
    let echo = |engine: &mut dyn Transport| {
        receive(engine, &mut 0, PING_BYTES)?;
        send_ping(engine)
    };
    for transport in TRANSPORTS {
        let outcome = with_peer(&Subject::new(transport), &scenario, echo, |engine| {
            group.bench_function(BenchmarkId::new(transport, scenario.name), |bencher| {
                bencher.iter(|| {
                    send_ping(engine).expect("a request");
                    receive(engine, &mut 0, PING_BYTES).expect("a reply");
                });
            });
            Ok(())
        });
        report_skip(transport, outcome);
    }
    group.finish();
}

criterion_group!(benches, stream, round_trip);
criterion_main!(benches);
