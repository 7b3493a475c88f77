//! `tcp` with one known fault each, to show that the harness notices it or measures it.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use wirecost_transports::{
    Address, Backend, Counters, Delivery, Facts, Fill, Lane, Plan, Result, Site, Transport, Wait,
};

/// When this is set, the binary under test has these transports too.
pub const VARIABLE: &str = "WIRECOST_TEST_FAULTY";

/// The CPU time that `burns-cpu` spends for each byte that it receives.
pub const BURNT_NS_PER_BYTE: u64 = 20;

/// Faults strike at this many bytes received, which any trial reaches.
const FAULT_AT_BYTES: usize = 100_000;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    FlipsBit,
    LosesByte,
    RepeatsByte,
    Hangs,
    HangsInOpen,
    HangsInQuiesce,
    HangsInClose,
    HangsTheAgent,
    ProbesSlowly,
    Panics,
    Pauses,
    BurnsCpu,
}

pub fn backends() -> Vec<&'static dyn Backend> {
    vec![
        &Fault::FlipsBit,
        &Fault::LosesByte,
        &Fault::RepeatsByte,
        &Fault::Hangs,
        &Fault::HangsInOpen,
        &Fault::HangsInQuiesce,
        &Fault::HangsInClose,
        &Fault::HangsTheAgent,
        &Fault::ProbesSlowly,
        &Fault::Panics,
        &Fault::Pauses,
        &Fault::BurnsCpu,
    ]
}

fn tcp() -> &'static dyn Backend {
    wirecost_transports::backends()[0]
}

fn hang() -> ! {
    loop {
        std::thread::park();
    }
}

impl Backend for Fault {
    fn name(&self) -> &'static str {
        match self {
            Self::FlipsBit => "flips-bit",
            Self::LosesByte => "loses-byte",
            Self::RepeatsByte => "repeats-byte",
            Self::Hangs => "hangs",
            Self::HangsInOpen => "hangs-in-open",
            Self::HangsInQuiesce => "hangs-in-quiesce",
            Self::HangsInClose => "hangs-in-close",
            Self::HangsTheAgent => "hangs-the-agent",
            Self::ProbesSlowly => "probes-slowly",
            Self::Panics => "panics",
            Self::Pauses => "pauses",
            Self::BurnsCpu => "burns-cpu",
        }
    }

    fn probe(&self, site: &Site) -> Result<String> {
        if *self == Self::ProbesSlowly {
            std::thread::sleep(Duration::from_secs(2));
        }
        tcp().probe(site)
    }

    /// The agent calls this just before it starts a worker.
    fn environment(&self, plan: &Plan) -> Vec<(String, String)> {
        if *self == Self::HangsTheAgent {
            hang();
        }
        tcp().environment(plan)
    }

    fn check(&self, plan: &Plan) -> Result<()> {
        tcp().check(plan)
    }

    fn open(&self, plan: &Plan) -> Result<(Box<dyn Transport>, Vec<Address>)> {
        if *self == Self::HangsInOpen {
            hang();
        }
        let (inner, addresses) = tcp().open(plan)?;
        Ok((Box::new(Engine { fault: *self, inner, received_bytes: 0, pause_at: None }), addresses))
    }
}

struct Engine {
    fault: Fault,
    inner: Box<dyn Transport>,
    received_bytes: usize,
    pause_at: Option<Instant>,
}

fn burn(span: Duration) {
    let cpu = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let until = cpu() + span;
    while cpu() < until {}
}

impl Drop for Engine {
    fn drop(&mut self) {
        if self.fault == Fault::HangsInClose {
            hang();
        }
    }
}

impl Transport for Engine {
    fn connect(&mut self, peers: &[Address], deadline: Instant) -> Result<()> {
        self.inner.connect(peers, deadline)
    }

    fn send(&mut self, lane: Lane, len: usize, count: u32, fill: Option<Fill<'_>>) -> Result<u32> {
        self.inner.send(lane, len, count, fill)
    }

    fn progress(&mut self, wait: Wait, deliver: &mut dyn FnMut(Delivery<'_>)) -> Result<bool> {
        if self.pause_at.take_if(|at| *at < Instant::now()).is_some() {
            std::thread::sleep(Duration::from_millis(2500));
        }
        self.inner.progress(wait, &mut |Delivery { lane, mut len, bytes }| {
            let before = self.received_bytes;
            self.received_bytes += len;
            let mut bytes = bytes.map(<[u8]>::to_vec);
            match self.fault {
                Fault::BurnsCpu => burn(Duration::from_nanos(len as u64 * BURNT_NS_PER_BYTE)),
                _ if !(before..self.received_bytes).contains(&FAULT_AT_BYTES) => {}
                Fault::FlipsBit => {
                    bytes.iter_mut().for_each(|bytes| bytes[FAULT_AT_BYTES - before] ^= 1)
                }
                Fault::LosesByte => len -= 1,
                Fault::RepeatsByte => len += 1,
                Fault::Pauses => self.pause_at = Some(Instant::now() + Duration::from_secs(1)),
                Fault::Hangs => hang(),
                Fault::Panics => panic!("the planted bug"),
                _ => {}
            }
            deliver(Delivery { lane, len, bytes: bytes.as_deref() });
        })
    }

    fn quiesce(&mut self, deadline: Instant) -> Result<()> {
        if self.fault == Fault::HangsInQuiesce {
            hang();
        }
        self.inner.quiesce(deadline)
    }

    fn counters(&self) -> Counters {
        self.inner.counters()
    }

    fn facts(&self) -> Facts {
        self.inner.facts()
    }
}
