//! The meter against loads whose cost is known. Loads are set in CPU time and not in wall time, so
//! the figures hold on a busy machine.

use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::sync::{Barrier, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use wirecost::internals::measure::{Attribution, Meter, memcpy_gbyte_s};

const COPY: usize = 0;
const USER: usize = 6;

/// The meter sees the whole process, so the tests take turns.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Repeats `work` until this thread has spent `cpu_s` on it.
fn spend(cpu_s: f64, mut work: impl FnMut()) {
    let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap().as_secs_f64();
    let start_s = now();
    while now() - start_s < cpu_s {
        work();
    }
}

fn compute() {
    for number in 0..100_000u64 {
        black_box(number);
    }
}

#[test]
fn cpu_time_is_that_of_the_load_inside_the_window() {
    let _turn = alone();
    let mut meter = Meter::new(false, None);
    spend(0.1, compute);
    meter.open_window();
    thread::scope(|scope| {
        scope.spawn(|| spend(0.2, compute));
        scope.spawn(|| spend(0.1, compute));
    });
    thread::sleep(Duration::from_millis(100));
    let usage = meter.close_window();

    assert!((0.3..0.33).contains(&usage.proc_cpu_s), "{usage:?}");
    assert!(usage.user_s > 0.8 * usage.proc_cpu_s, "{usage:?}");
    assert!((usage.user_s + usage.system_s - usage.proc_cpu_s).abs() < 1e-9, "{usage:?}");
    assert!(usage.context_switches > 0 && usage.max_rss_bytes > 1 << 20, "{usage:?}");
    let Some(host_busy_s) = usage.host_busy_s else {
        return eprintln!("skipped host CPU: this sandbox's /proc/stat does not follow the clock");
    };
    let capacity_s = usage.seconds * f64::from(wirecost::internals::host::describe().cpus);
    let least_s = 0.27 - usage.steal_s.unwrap();
    assert!((least_s..capacity_s * 1.1).contains(&host_busy_s), "{usage:?}");
}

#[test]
fn the_interface_counts_the_bytes_sent() {
    let _turn = alone();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut sender = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let mut receiver = listener.accept().unwrap().0;
    let mut meter = Meter::new(false, Some("lo"));
    meter.open_window();
    let mut message = [7; 4096];
    for _ in 0..256 {
        sender.write_all(&message).unwrap();
        receiver.read_exact(&mut message).unwrap();
    }
    let usage = meter.close_window();
    assert!(
        usage.nic_tx_bytes >= Some(1 << 20) && usage.nic_rx_bytes >= Some(1 << 20),
        "{usage:?}"
    );
    assert_eq!(usage.devmem_packets, None);
}

/// Samples a thread that computes before the window and runs `work` for 0.3 s inside it.
fn attribute(work: impl FnMut() + Send) -> Option<Attribution> {
    let mut meter = Meter::new(true, None);
    if let Some(warning) = meter.warnings().first() {
        assert!(meter.attribution().is_none());
        eprintln!("skipped: {warning}");
        return None;
    }
    let edge = Barrier::new(2);
    thread::scope(|scope| {
        let worker = scope.spawn(|| {
            spend(0.1, compute);
            edge.wait();
            edge.wait();
            spend(0.3, work);
        });
        edge.wait();
        meter.open_window();
        edge.wait();
        while !worker.is_finished() {
            thread::sleep(Duration::from_millis(50));
            meter.tick();
        }
    });
    meter.close_window();
    let attribution = meter.attribution().unwrap();
    assert!(attribution.samples > 100, "{attribution:?}");
    assert!((attribution.shares.iter().sum::<f64>() - 1.0).abs() < 1e-9);
    Some(attribution)
}

#[test]
fn samples_tell_computing_from_copying_and_from_clearing() {
    let _turn = alone();
    let Some(computing) = attribute(compute) else { return };
    assert!(computing.shares[USER] > 0.85, "{computing:?}");

    let mut buffer = vec![1; 16 << 20];
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&buffer).unwrap();
    let copying = attribute(|| file.read_exact_at(&mut buffer, 0).unwrap()).unwrap();
    assert!(copying.shares[COPY] > 0.4 && copying.shares[USER] < 0.15, "{copying:?}");

    let mut zeros = std::fs::File::open("/dev/zero").unwrap();
    let clearing = attribute(|| zeros.read_exact(&mut buffer).unwrap()).unwrap();
    assert!(clearing.shares[COPY] < 0.1 && clearing.shares[USER] < 0.15, "{clearing:?}");
}

#[test]
fn the_memcpy_rate_is_one_that_a_core_can_have() {
    let _turn = alone();
    for working_set_bytes in [4096, 1 << 20, (3 << 20) + 1] {
        let rate = memcpy_gbyte_s(working_set_bytes);
        assert!((0.05..1000.0).contains(&rate), "{working_set_bytes}: {rate}");
    }
}
