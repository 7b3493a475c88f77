//! The values of each axis, and the points that they span.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use wirecost_transports::{Backend, Memory, Pages, RxMode, Touch, WaitMode};

use super::layer::{Layer, choose};
use super::point::{Model, Point, Workload, bytes_within, within};
use super::units;
use crate::limits;

const DEFAULT_CHUNK_BYTES: u32 = 512 << 10;
const DEFAULT_LOCAL_RANKS: u32 = 4;

/// An empty axis was not named, and takes its plainest value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Axes {
    pub transport: Vec<String>,
    pub workload: Vec<Workload>,
    pub size_bytes: Vec<u64>,
    pub channels: Vec<u32>,
    pub sockets: Vec<u32>,
    pub batch: Vec<u32>,
    pub memory: Vec<Memory>,
    pub rx: Vec<RxMode>,
    pub wait: Vec<WaitMode>,
    pub chunk_bytes: Vec<u32>,
    pub window: Vec<u32>,
    pub pages: Vec<Pages>,
    pub touch: Vec<Touch>,
    pub working_set_bytes: Vec<u64>,
    pub rate_bit_s: Vec<u64>,
    pub pairs: Vec<u32>,
    pub ranks: Vec<u32>,
}

fn choices<T: Copy>(
    layer: &Layer,
    key: &str,
    all: &[T],
    name: fn(T) -> &'static str,
) -> Result<Vec<T>> {
    Ok(layer.list(key, |item| Ok(vec![choose(item, all, name)?]))?.unwrap_or_default())
}

fn counts(layer: &Layer, key: &str, least: u64, most: u64) -> Result<Vec<u32>> {
    let parse = |item: &str| {
        let values = units::series(item, units::count)?.into_iter();
        values.map(|value| Ok(within(key, value, least, most)? as u32)).collect()
    };
    Ok(layer.list(key, parse)?.unwrap_or_default())
}

fn sizes(layer: &Layer, key: &str, least: u64, most: u64) -> Result<Vec<u64>> {
    let parse = |item: &str| {
        let values = units::series(item, units::size_bytes)?.into_iter();
        values.map(|bytes| bytes_within(key, bytes, least, most)).collect()
    };
    Ok(layer.list(key, parse)?.unwrap_or_default())
}

/// Replaces each point by one for each of `values`. An empty axis leaves the points as they are.
fn cross<T: Copy>(points: &mut Vec<Point>, values: &[T], set: fn(&mut Point, T)) {
    if !values.is_empty() {
        let with = |point: &Point, value: T| {
            let mut point = point.clone();
            set(&mut point, value);
            point
        };
        *points = points.iter().flat_map(|p| values.iter().map(move |&v| with(p, v))).collect();
    }
}

impl Axes {
    pub fn read(layer: &Layer, backends: &[&'static dyn Backend]) -> Result<Self> {
        let transports = choices(layer, "transport", backends, |backend| backend.name())?;
        let chunks = sizes(layer, "chunk", limits::MIN_CHUNK_BYTES, limits::CHUNK_BYTES)?;
        let rates = layer.list("rate", |item| units::series(item, units::rate_bit_s))?;
        Ok(Self {
            transport: transports.iter().map(|backend| backend.name().to_owned()).collect(),
            workload: choices(layer, "workload", Workload::ALL, Workload::name)?,
            size_bytes: sizes(layer, "size", 1, limits::MESSAGE_BYTES)?,
            channels: counts(layer, "channels", 1, limits::CHANNELS)?,
            sockets: counts(layer, "sockets", 1, limits::SOCKETS)?,
            batch: counts(layer, "batch", 1, limits::BATCH)?,
            memory: choices(layer, "memory", Memory::ALL, Memory::name)?,
            rx: choices(layer, "rx", RxMode::ALL, RxMode::name)?,
            wait: choices(layer, "wait", WaitMode::ALL, WaitMode::name)?,
            chunk_bytes: chunks.into_iter().map(|bytes| bytes as u32).collect(),
            window: counts(layer, "window", 1, limits::WINDOW)?,
            pages: choices(layer, "pages", Pages::ALL, Pages::name)?,
            touch: choices(layer, "touch", Touch::ALL, Touch::name)?,
            working_set_bytes: sizes(layer, "working-set", 1, limits::BUFFER_BYTES)?,
            rate_bit_s: rates.unwrap_or_default(),
            pairs: counts(layer, "pairs", 1, limits::PAIRS)?,
            ranks: counts(layer, "ranks", 2, limits::RANKS)?,
        })
    }

    /// Points for each transport, counted without making them.
    pub fn combinations(&self) -> u64 {
        [
            self.workload.len(),
            self.size_bytes.len(),
            self.channels.len(),
            self.sockets.len(),
            self.batch.len(),
            self.memory.len(),
            self.rx.len(),
            self.wait.len(),
            self.chunk_bytes.len(),
            self.window.len(),
            self.pages.len(),
            self.touch.len(),
            self.working_set_bytes.len(),
            self.rate_bit_s.len(),
            self.pairs.len(),
            self.ranks.len(),
        ]
        .into_iter()
        .fold(1, |product: u64, len| product.saturating_mul(len.max(1) as u64))
    }

    /// The points of one transport. An axis that a workload does not have collapses to its plain
    /// value, so some points may be equal.
    pub fn points(&self, backend: &dyn Backend, model: Model, hosts: usize) -> Result<Vec<Point>> {
        let defaults = backend.environment_defaults()?;
        let mut points = vec![Point {
            transport: backend.name().to_owned(),
            channels: defaults.channels.unwrap_or(1),
            sockets: defaults.sockets.unwrap_or(1),
            batch: 1,
            pairs: 1,
            ranks: if hosts > 1 { hosts as u32 } else { DEFAULT_LOCAL_RANKS },
            chunk_bytes: DEFAULT_CHUNK_BYTES,
            ..Point::default()
        }];
        cross(&mut points, &self.workload, |point, value| point.workload = value);
        cross(&mut points, &self.memory, |point, value| point.memory = value);
        cross(&mut points, &self.rx, |point, value| point.rx = value);
        cross(&mut points, &self.wait, |point, value| point.wait = value);
        cross(&mut points, &self.pages, |point, value| point.pages = value);
        cross(&mut points, &self.touch, |point, value| point.touch = value);
        cross(&mut points, &self.working_set_bytes, |p, value| p.working_set_bytes = Some(value));
        cross(&mut points, &self.rate_bit_s, |point, value| point.rate_bit_s = Some(value));
        cross(&mut points, &self.pairs, |point, value| point.pairs = value);
        cross(&mut points, &self.ranks, |point, value| point.ranks = value);
        cross(&mut points, &self.chunk_bytes, |point, value| point.chunk_bytes = value);
        cross(&mut points, &self.window, |point, value| point.window = Some(value));
        cross(&mut points, &self.batch, |point, value| point.batch = value);
        cross(&mut points, &self.channels, |point, value| point.channels = value);
        cross(&mut points, &self.sockets, |point, value| point.sockets = value);
        cross(&mut points, &self.size_bytes, |point, value| point.size_bytes = value);
        for point in &mut points {
            if point.workload.is_collective() {
                (point.batch, point.pairs, point.working_set_bytes) = (1, 1, None);
            } else {
                point.ranks = 2;
            }
            if !point.workload.streams() {
                point.rate_bit_s = None;
            }
            if point.workload == Workload::LlmStep {
                (point.size_bytes, point.layers) = (model.vector_bytes(), Some(model.layers));
            }
            ensure!(point.size_bytes > 0, "{} needs a --size", point.workload.name());
            point.validate()?;
        }
        Ok(points)
    }

    /// Whether `point` has one of the values of every axis that is named.
    pub fn select(&self, point: &Point) -> bool {
        fn has<T: PartialEq>(axis: &[T], value: Option<&T>) -> bool {
            axis.is_empty() || value.is_some_and(|value| axis.contains(value))
        }
        has(&self.transport, Some(&point.transport))
            && has(&self.workload, Some(&point.workload))
            && has(&self.size_bytes, Some(&point.size_bytes))
            && has(&self.channels, Some(&point.channels))
            && has(&self.sockets, Some(&point.sockets))
            && has(&self.batch, Some(&point.batch))
            && has(&self.memory, Some(&point.memory))
            && has(&self.rx, Some(&point.rx))
            && has(&self.wait, Some(&point.wait))
            && has(&self.chunk_bytes, Some(&point.chunk_bytes))
            && has(&self.window, point.window.as_ref())
            && has(&self.pages, Some(&point.pages))
            && has(&self.touch, Some(&point.touch))
            && has(&self.working_set_bytes, point.working_set_bytes.as_ref())
            && has(&self.rate_bit_s, point.rate_bit_s.as_ref())
            && has(&self.pairs, Some(&point.pairs))
            && has(&self.ranks, Some(&point.ranks))
    }
}
