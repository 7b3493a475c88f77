//! One combination of the axes.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use wirecost_reports::format_size;
use wirecost_transports::{Memory, Pages, RxMode, Touch, WaitMode};

use crate::limits;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    #[default]
    Stream,
    Bidir,
    Pingpong,
    Loaded,
    Scatter,
    Allgather,
    ReduceScatter,
    LlmStep,
}

impl Workload {
    pub const ALL: &[Self] = &[
        Self::Stream,
        Self::Bidir,
        Self::Pingpong,
        Self::Loaded,
        Self::Scatter,
        Self::Allgather,
        Self::ReduceScatter,
        Self::LlmStep,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Stream => "stream",
            Self::Bidir => "bidir",
            Self::Pingpong => "pingpong",
            Self::Loaded => "loaded",
            Self::Scatter => "scatter",
            Self::Allgather => "allgather",
            Self::ReduceScatter => "reduce-scatter",
            Self::LlmStep => "llm-step",
        }
    }

    pub fn is_collective(self) -> bool {
        matches!(self, Self::Scatter | Self::Allgather | Self::ReduceScatter | Self::LlmStep)
    }

    /// Whether the sender runs freely, so that `--rate` can pace it.
    pub fn streams(self) -> bool {
        matches!(self, Self::Stream | Self::Bidir | Self::Loaded)
    }
}

/// The shape of the model that `llm-step` communicates for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Model {
    pub layers: u32,
    pub hidden_size: u32,
    pub tokens: u32,
    pub element_bytes: u32,
}

impl Model {
    /// The activations of one step, which every collective of it moves.
    pub fn vector_bytes(self) -> u64 {
        (u64::from(self.hidden_size) * u64::from(self.tokens))
            .saturating_mul(self.element_bytes.into())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Point {
    pub transport: String,
    pub workload: Workload,
    pub memory: Memory,
    pub rx: RxMode,
    pub wait: WaitMode,
    pub pages: Pages,
    pub touch: Touch,
    pub size_bytes: u64,
    pub channels: u32,
    pub sockets: u32,
    pub batch: u32,
    pub ranks: u32,
    pub pairs: u32,
    pub chunk_bytes: u32,
    pub window: Option<u32>,
    pub working_set_bytes: Option<u64>,
    pub rate_bit_s: Option<u64>,
    /// Of `llm-step` only.
    pub layers: Option<u32>,
}

pub fn within(what: &str, value: u64, least: u64, most: u64) -> Result<u64> {
    ensure!(
        (least..=most).contains(&value),
        "{what} {value} is outside the limits, {least} to {most}"
    );
    Ok(value)
}

pub fn bytes_within(what: &str, bytes: u64, least: u64, most: u64) -> Result<u64> {
    ensure!(
        (least..=most).contains(&bytes),
        "{what} {} is outside the limits, {} to {}",
        format_size(bytes),
        format_size(least),
        format_size(most)
    );
    Ok(bytes)
}

impl Point {
    /// Refuses a point beyond the stated limits. Agents call this on what a controller sends.
    pub fn validate(&self) -> Result<()> {
        bytes_within("size", self.size_bytes, 1, limits::MESSAGE_BYTES)?;
        bytes_within(
            "chunk",
            self.chunk_bytes.into(),
            limits::MIN_CHUNK_BYTES,
            limits::CHUNK_BYTES,
        )?;
        bytes_within("working-set", self.working_set_bytes.unwrap_or(1), 1, limits::BUFFER_BYTES)?;
        within("channels", self.channels.into(), 1, limits::CHANNELS)?;
        within("sockets", self.sockets.into(), 1, limits::SOCKETS)?;
        within("batch", self.batch.into(), 1, limits::BATCH)?;
        within("window", self.window.unwrap_or(1).into(), 1, limits::WINDOW)?;
        within("pairs", self.pairs.into(), 1, limits::PAIRS)?;
        within("layers", self.layers.unwrap_or(1).into(), 1, limits::LAYERS)?;
        within("rate", self.rate_bit_s.unwrap_or(1), 1, u64::MAX)?;
        let most_ranks = if self.workload.is_collective() { limits::RANKS } else { 2 };
        within("ranks", self.ranks.into(), 2, most_ranks)?;
        ensure!(
            self.connections() <= limits::CONNECTIONS,
            "{} connections at one end (channels × sockets × peers) are above the limit of {}; \
             lower --channels or --sockets",
            self.connections(),
            limits::CONNECTIONS
        );
        Ok(())
    }

    /// Data connections of one worker.
    pub fn connections(&self) -> u64 {
        u64::from(self.channels) * u64::from(self.sockets) * u64::from(self.ranks - 1)
    }

    /// Threads of one worker. `loaded` times its round trips on a channel of their own.
    pub fn threads(&self) -> usize {
        self.channels as usize + usize::from(self.workload == Workload::Loaded)
    }

    /// The point as results store it.
    pub fn stored(&self) -> wirecost_reports::Point {
        wirecost_reports::Point {
            source: "wirecost".into(),
            transport: self.transport.as_str().into(),
            workload: self.workload.name().into(),
            memory: self.memory.name().into(),
            rx: self.rx.name().into(),
            wait: self.wait.name().into(),
            pages: self.pages.name().into(),
            touch: self.touch.name().into(),
            size_bytes: Some(self.size_bytes),
            channels: Some(self.channels),
            sockets: Some(self.sockets),
            batch: Some(self.batch),
            ranks: Some(self.ranks),
            pairs: Some(self.pairs),
            chunk_bytes: Some(self.chunk_bytes),
            window: self.window,
            working_set_bytes: self.working_set_bytes,
            rate_bit_s: self.rate_bit_s,
            layers: self.layers,
            ..Default::default()
        }
    }
}
