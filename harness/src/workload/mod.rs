//! Workloads: rules for what each lane may send. They know no transport and do no I/O.

mod board;
mod collective;
mod driver;
mod empty_polls;
mod lanes;
mod payload;
mod pingpong;
mod round_trips;
mod stream;
mod stripe;

use std::time::Duration;

use wirecost_transports::{Backend, Cadence, Delivery, Error, Peer, Plan, Result, Site, WaitMode};

pub use self::board::{Board, Phase};
pub use self::collective::{peer_index, round_bytes_and_bus_factor};
pub use self::driver::{Driven, Driver};
pub use self::lanes::Lanes;
pub use self::payload::Pattern;
pub use self::round_trips::RoundTrips;
use crate::control::messages::Job;
use crate::spec::{Point, Workload};

/// What a channel keeps in flight unless told: above the bandwidth-delay product of 200 Gbit/s
/// in a data centre, and inside the default memlock limit.
const IN_FLIGHT_BYTES: usize = 4 << 20;

/// What a channel may wait for once it has queued all that its rule allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// Room in a window, or an arrival.
    ForEngine,
    /// The same, but the rule may allow more after this long.
    AtMost(Duration),
    /// Another channel, which will wake it. Its engine has nothing to do.
    ForChannels,
    /// Nothing: it has no part in the traffic.
    Idle,
}

/// One channel's share of a workload.
pub trait Rule {
    /// Queues what may be sent now.
    fn offer(&mut self, lanes: &mut Lanes<'_>) -> Result<Pause>;

    /// Takes an arrival's content, for a rule whose payload has meaning.
    fn receive(&mut self, _delivery: &Delivery<'_>) -> Result<()> {
        Ok(())
    }

    /// The warm-up is over.
    fn window_opened(&mut self) {}

    fn round_trips(&mut self) -> Option<&RoundTrips> {
        None
    }
}

/// Who writes the bytes that a channel sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Content {
    /// Nobody, or the pattern under `--verify`.
    Filler,
    /// The rule.
    Own,
}

/// What a workload asks of one channel's engine.
struct Shape {
    peers: Vec<Peer>,
    piece_bytes: usize,
    working_set_bytes: usize,
    low_latency: bool,
    content: Content,
}

/// One end's share of a workload, over all its channels.
trait Traffic: Send + Sync {
    fn shape(&self, channel: usize) -> Shape;

    fn rule<'a>(&'a self, channel: usize, board: &'a Board) -> Box<dyn Rule + 'a>;

    /// Whole messages so far, and their bytes. None at an end that counts nothing.
    fn completed(&self, board: &Board) -> Option<(u64, u64)>;
}

/// The link of a two-ended workload, given each direction's cadences. Rank 0 dials.
fn link(rank: u32, forward: Vec<Cadence>, backward: Vec<Cadence>, two_way: bool) -> Peer {
    let (outgoing, incoming) = if rank == 0 { (forward, backward) } else { (backward, forward) };
    Peer {
        dials: rank == 0,
        sends: two_way || rank == 0,
        receives: two_way || rank != 0,
        incoming,
        outgoing,
    }
}

/// The working set of one channel's engine: its share of one message, unless told.
fn working_set_bytes(point: &Point, piece_bytes: usize) -> usize {
    let total = point.working_set_bytes.unwrap_or(point.size_bytes * u64::from(point.batch));
    (total.div_ceil(point.channels.into()) as usize).max(piece_bytes)
}

/// One worker's part in a trial: the plans of its engines and the rules that drive them.
pub struct Role {
    job: Job,
    traffic: Box<dyn Traffic>,
    max_window: u32,
}

impl Role {
    /// Refuses, as unsupported, a point whose axes contradict each other.
    pub fn new(job: &Job, backend: &dyn Backend) -> Result<Self> {
        let point = &job.point;
        if point.batch > 1 && point.size_bytes * u64::from(point.batch) > point.chunk_bytes.into() {
            return Err(Error::unsupported(
                "batch × size is above the chunk, the most that one send carries",
            )
            .with_fix("raise --chunk or lower --batch"));
        }
        let max_window = backend.max_window();
        if point.window.is_some_and(|window| window > max_window) {
            let cause = format!("{} keeps at most {max_window} requests in flight", backend.name());
            return Err(Error::unsupported(cause).with_fix("lower --window"));
        }
        let lanes = backend.lanes_per_peer(point.sockets) as usize;
        let traffic: Box<dyn Traffic> = match point.workload {
            Workload::Stream | Workload::Bidir => Box::new(stream::Stream::new(job, lanes)),
            Workload::Pingpong => Box::new(pingpong::Pingpong::new(job, lanes)),
            Workload::Loaded => Box::new(pingpong::Loaded::new(job, lanes)),
            _ => Box::new(collective::Collective::new(job, lanes)?),
        };
        Ok(Self { job: job.clone(), traffic, max_window })
    }

    /// The plan of each channel's engine.
    pub fn plans(&self, site: &Site) -> Vec<Plan> {
        let point = &self.job.point;
        let plan = |channel: usize| {
            let shape = self.traffic.shape(channel);
            let lanes = shape.peers.iter().map(|peer| peer.outgoing.len()).sum::<usize>();
            let usual_window = (IN_FLIGHT_BYTES / (shape.piece_bytes * lanes)).clamp(2, 128) as u32;
            // The round trips of `loaded` are timed on ordinary receives, whatever the stream does.
            let is_probe = channel >= point.channels as usize;
            Plan {
                site: site.clone(),
                peers: shape.peers,
                sockets: point.sockets,
                piece_bytes: shape.piece_bytes,
                window: point.window.unwrap_or(usual_window.min(self.max_window)),
                working_set_bytes: shape.working_set_bytes,
                memory: point.memory,
                rx: if is_probe { Default::default() } else { point.rx },
                wait: point.wait,
                pages: point.pages,
                touch: if is_probe { Default::default() } else { point.touch },
                inspect: self.job.verify || shape.content == Content::Own,
                low_latency: shape.low_latency,
                nonce: self.job.nonce,
            }
        };
        (0..point.threads()).map(plan).collect()
    }

    /// The loop of one channel.
    pub fn driver<'a>(
        &'a self,
        channel: usize,
        plan: &Plan,
        engine: &'a mut dyn wirecost_transports::Transport,
        board: &'a Board,
    ) -> Driver<'a> {
        let mut lanes = Lanes::new(engine, plan, board.tally(channel));
        if self.job.verify && self.traffic.shape(channel).content == Content::Filler {
            lanes.verify(&self.job, channel);
        }
        Driver::new(lanes, self.traffic.rule(channel, board), board, plan.wait == WaitMode::Spin)
    }

    /// The longest that `--rate` itself leaves a channel without a piece.
    pub fn paced_gap(&self) -> Duration {
        let point = &self.job.point;
        let piece_bytes = (point.size_bytes * u64::from(point.batch)).min(point.chunk_bytes.into());
        let round_bits = 8.0 * piece_bytes as f64 * f64::from(point.channels);
        point
            .rate_bit_s
            .map_or(Duration::ZERO, |rate| Duration::from_secs_f64(round_bits / rate as f64))
    }

    /// Whole messages so far, and their bytes. None at an end that counts nothing.
    pub fn completed(&self, board: &Board) -> Option<(u64, u64)> {
        self.traffic.completed(board)
    }
}
