//! Settings that tune how the work is done. A run that sweeps one is split by it. Runs that merely
//! chose differently are still overlaid, with the choice in their names and a warning.

use std::collections::HashMap;

use crate::Point;

/// The tuning of one point, or the part of it that sets its run apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Tuning<'a> {
    wait: &'a str,
    batch: Option<u32>,
    window: Option<u32>,
    chunk_bytes: Option<u32>,
}

/// For each field of [`Tuning`], whether it differs between runs and within none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct PerRun([bool; 4]);

impl<'a> Tuning<'a> {
    fn of(point: &'a Point) -> Self {
        let Point { wait, batch, window, chunk_bytes, .. } = point;
        Self { wait, batch: *batch, window: *window, chunk_bytes: *chunk_bytes }
    }

    fn differences(self, other: Self) -> [bool; 4] {
        [
            self.wait != other.wait,
            self.batch != other.batch,
            self.window != other.window,
            self.chunk_bytes != other.chunk_bytes,
        ]
    }

    fn masked(self, [wait, batch, window, chunk]: [bool; 4]) -> Self {
        Self {
            wait: if wait { self.wait } else { "" },
            batch: self.batch.filter(|_| batch),
            window: self.window.filter(|_| window),
            chunk_bytes: self.chunk_bytes.filter(|_| chunk),
        }
    }

    fn applied_to(self, point: Point) -> Point {
        let Self { wait, batch, window, chunk_bytes } = self;
        Point { wait: wait.into(), batch, window, chunk_bytes, ..point }
    }

    /// What is not at its plainest value, such as `wait spin, batch 64`.
    pub fn words(self) -> String {
        self.applied_to(Point::default()).settings().join(", ")
    }
}

impl PerRun {
    /// `points` come with the index and the label of their run.
    pub fn among<'a>(points: impl Iterator<Item = ((usize, &'a str), &'a Point)>) -> Self {
        let (mut firsts, mut first_of_all) = (HashMap::new(), None);
        let (mut within, mut anywhere) = ([false; 4], [false; 4]);
        for (run, point) in points {
            let tuning = Tuning::of(point);
            let own = tuning.differences(*firsts.entry(run).or_insert(tuning));
            let any = tuning.differences(*first_of_all.get_or_insert(tuning));
            for axis in 0..own.len() {
                within[axis] |= own[axis];
                anywhere[axis] |= any[axis];
            }
        }
        Self(std::array::from_fn(|axis| anywhere[axis] && !within[axis]))
    }

    /// The part of a point's tuning that belongs in its name.
    pub fn named(self, point: &Point) -> Tuning<'_> {
        Tuning::of(point).masked(self.0)
    }

    /// The point without that part.
    pub fn unnamed(self, point: &Point) -> Point {
        Tuning::of(point).masked(self.0.map(|named| !named)).applied_to(point.clone())
    }
}
