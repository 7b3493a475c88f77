//! The time to write a whole report, from rows in memory to files on disk.

use std::time::Duration;

use criterion::{Criterion, SamplingMode, criterion_group, criterion_main};
use wirecost_reports::{
    Conditions, Cost, End, Host, Metric, Point, Row, Run, RunInfo, Status, summary_table,
    write_report,
};

#[path = "../src/tests/synthetic.rs"]
mod synthetic;

fn report(criterion: &mut Criterion) {
    let small = synthetic::grid(&synthetic::TRANSPORTS, &["stream", "pingpong"], 6, &[1]);
    let sweeps =
        [("60-points", synthetic::modelled(small)), ("2160-points", synthetic::large_sweep())];
    let folder = tempfile::tempdir().expect("a temporary folder");
    let mut group = criterion.benchmark_group("report");
    group
        .sample_size(10)
        .sampling_mode(SamplingMode::Flat)
        .warm_up_time(Duration::from_millis(500));
    for (name, run) in sweeps {
        let runs = [run];
        group.bench_function(format!("files/{name}"), |bencher| {
            bencher.iter(|| write_report(&runs, folder.path()).expect("a report"));
        });
        group.bench_function(format!("summary/{name}"), |bencher| {
            bencher.iter(|| summary_table(&runs))
        });
    }
    group.finish();
}

criterion_group!(benches, report);
criterion_main!(benches);
