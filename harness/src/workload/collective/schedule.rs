//! Collectives as data: for each rank, the steps of sends and receives that make one operation.

use std::ops::Range;

use crate::spec::Workload;

/// Above this, a rank exchanges its blocks with every other at once, which moves each byte once.
/// Below it the number of messages decides, and ranks combine blocks in ⌈log₂ N⌉ steps.
const DIRECT_FROM_BLOCK_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Scatter,
    Allgather,
    ReduceScatter,
}

impl Operation {
    pub const ALL: [Self; 3] = [Self::Scatter, Self::Allgather, Self::ReduceScatter];
}

/// Byte ranges of the vector that go to, or come from, one rank as one message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub rank: usize,
    /// Two where the blocks wrap around the vector's end. Either may be empty.
    pub ranges: [Range<usize>; 2],
}

impl Transfer {
    pub fn len(&self) -> usize {
        self.ranges[0].len() + self.ranges[1].len()
    }

    /// The ranges of the vector that hold `len` bytes of the message from `offset` on.
    pub fn locate(&self, offset: usize, len: usize) -> [Range<usize>; 2] {
        let [first, second] = &self.ranges;
        let (start, end) = (offset, offset + len);
        let beyond = |at: usize| second.start + at.saturating_sub(first.len());
        let within = |at: usize| first.start + at.min(first.len());
        [within(start)..within(end), beyond(start)..beyond(end)]
    }
}

/// A step's sends and receives touch different bytes, and all end before the next step begins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Step {
    pub sends: Vec<Transfer>,
    pub receives: Vec<Transfer>,
}

/// A vector cut into one block for each rank, as evenly as whole elements allow.
#[derive(Clone, Copy, Debug)]
pub struct Blocks {
    pub elements: usize,
    pub ranks: usize,
}

pub const ELEMENT_BYTES: usize = size_of::<f32>();

impl Blocks {
    fn start(self, block: usize) -> usize {
        self.elements * block / self.ranks * ELEMENT_BYTES
    }

    pub fn bytes_of(self, block: usize) -> Range<usize> {
        self.start(block)..self.start(block + 1)
    }

    fn transfer(self, rank: usize, first: usize, count: usize) -> Transfer {
        let (first, rank) = (first % self.ranks, rank % self.ranks);
        let end = first + count;
        let wrapped = 0..self.start(end.saturating_sub(self.ranks));
        Transfer { rank, ranges: [self.start(first)..self.start(end.min(self.ranks)), wrapped] }
    }

    fn is_large(self) -> bool {
        self.elements * ELEMENT_BYTES / self.ranks >= DIRECT_FROM_BLOCK_BYTES
    }

    fn others(self, rank: usize) -> impl Iterator<Item = usize> {
        (1..self.ranks).map(move |distance| (rank + distance) % self.ranks)
    }

    fn distances(self) -> impl Iterator<Item = usize> {
        (0..).map(|power| 1 << power).take_while(move |&distance| distance < self.ranks)
    }

    fn allgather(self, rank: usize) -> Vec<Step> {
        if self.is_large() {
            return vec![Step {
                sends: self.others(rank).map(|other| self.transfer(other, rank, 1)).collect(),
                receives: self.others(rank).map(|other| self.transfer(other, other, 1)).collect(),
            }];
        }
        let step = |distance: usize| {
            let (send, receive) = if self.ranks.is_power_of_two() {
                // Recursive doubling: both directions share a connection, so data carries the ACKs.
                let (partner, group) = (rank ^ distance, !(distance - 1));
                (
                    self.transfer(partner, rank & group, distance),
                    self.transfer(partner, partner & group, distance),
                )
            } else {
                // Bruck's algorithm, for any number of ranks.
                let count = distance.min(self.ranks - distance);
                (
                    self.transfer(rank + self.ranks - distance, rank, count),
                    self.transfer(rank + distance, rank + distance, count),
                )
            };
            Step { sends: vec![send], receives: vec![receive] }
        };
        self.distances().map(step).collect()
    }

    /// An all-gather run backwards, with sums where it has copies.
    fn reduce_scatter(self, rank: usize) -> Vec<Step> {
        let reversed = |step: Step| Step { sends: step.receives, receives: step.sends };
        self.allgather(rank).into_iter().rev().map(reversed).collect()
    }

    fn scatter(self, rank: usize) -> Vec<Step> {
        let mut step = Step::default();
        match rank {
            0 => step.sends.extend(self.others(0).map(|other| self.transfer(other, other, 1))),
            _ => step.receives.push(self.transfer(0, rank, 1)),
        }
        vec![step]
    }

    pub fn steps(self, operation: Operation, rank: usize) -> Vec<Step> {
        match operation {
            Operation::Scatter => self.scatter(rank),
            Operation::Allgather => self.allgather(rank),
            Operation::ReduceScatter => self.reduce_scatter(rank),
        }
    }
}

/// The operations of one round of a workload, in order.
pub fn operations(workload: Workload, layers: u32) -> Vec<Operation> {
    use Operation::{Allgather, ReduceScatter, Scatter};
    match workload {
        Workload::Scatter => vec![Scatter],
        Workload::Allgather => vec![Allgather],
        Workload::ReduceScatter => vec![ReduceScatter],
        // One pair around attention and one around the MLP, in every layer.
        _ => [vec![Scatter], [Allgather, ReduceScatter].repeat(2 * layers as usize)].concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs every rank's steps on vectors of one integer per byte.
    fn simulate(blocks: Blocks, operation: Operation, vectors: &mut [Vec<u64>]) {
        let steps: Vec<_> = (0..blocks.ranks).map(|rank| blocks.steps(operation, rank)).collect();
        for (index, _) in steps[0].iter().enumerate() {
            let before = vectors.to_vec();
            for (rank, vector) in vectors.iter_mut().enumerate() {
                for receive in &steps[rank][index].receives {
                    let sends = &steps[receive.rank][index].sends;
                    let send = sends.iter().find(|send| send.rank == rank).unwrap();
                    assert_eq!(send.ranges, receive.ranges);
                    for at in receive.ranges.iter().cloned().flatten() {
                        let kept =
                            if operation == Operation::ReduceScatter { vector[at] } else { 0 };
                        vector[at] = kept + before[receive.rank][at];
                    }
                }
            }
        }
    }

    #[test]
    fn every_rank_count_gathers_and_sums_uneven_blocks() {
        let shapes = (2..=17).flat_map(|ranks| [(ranks, 1), (ranks, 53)]).chain([(3, 200_003)]);
        for blocks in shapes.map(|(ranks, elements)| Blocks { elements, ranks }) {
            let fresh = || -> Vec<Vec<u64>> {
                (0..blocks.ranks).map(|rank| vec![1 << rank; blocks.elements * 4]).collect()
            };
            let (mut gathered, mut summed, mut scattered) = (fresh(), fresh(), fresh());
            simulate(blocks, Operation::Allgather, &mut gathered);
            simulate(blocks, Operation::ReduceScatter, &mut summed);
            simulate(blocks, Operation::Scatter, &mut scattered);
            for owner in 0..blocks.ranks {
                for at in blocks.bytes_of(owner) {
                    assert!(gathered.iter().all(|vector| vector[at] == 1 << owner));
                    assert_eq!(summed[owner][at], (1 << blocks.ranks) - 1);
                    assert_eq!(scattered[owner][at], 1);
                }
            }
        }
    }
}
