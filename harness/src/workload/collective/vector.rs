//! A rank's f32 vector, and the inputs and results that `--verify` expects in it.

use std::ops::Range;

use wirecost_transports::{Error, Result};

use super::schedule::{Blocks, ELEMENT_BYTES, Operation};

/// Times the sum of 1 to 64 ranks, this stays below 2²⁴, so every sum is exact in any order.
const LARGEST_INPUT: u64 = 4093;

type Element = [u8; ELEMENT_BYTES];

pub struct Vector {
    elements: Vec<Element>,
    blocks: Blocks,
    rank: usize,
    /// Operations begun under `--verify`. It changes the inputs, so that stale data shows.
    serial: u64,
}

fn element_range(bytes: Range<usize>) -> Range<usize> {
    bytes.start / ELEMENT_BYTES..bytes.end / ELEMENT_BYTES
}

/// Rank `r` puts in `r + 1` times this.
fn input(serial: u64, index: usize) -> u64 {
    1 + (serial.wrapping_mul(1021) + index as u64) % LARGEST_INPUT
}

impl Vector {
    pub fn new(blocks: Blocks, rank: usize) -> Self {
        Self { elements: vec![1f32.to_le_bytes(); blocks.elements], blocks, rank, serial: 0 }
    }

    pub fn bytes(&self, range: Range<usize>) -> &[u8] {
        &self.elements.as_flattened()[range]
    }

    pub fn store(&mut self, range: Range<usize>, bytes: &[u8]) {
        self.elements.as_flattened_mut()[range].copy_from_slice(bytes);
    }

    pub fn add(&mut self, range: Range<usize>, bytes: &[u8]) {
        let sums = &mut self.elements[element_range(range)];
        for (sum, addend) in sums.iter_mut().zip(bytes.as_chunks().0) {
            *sum = (f32::from_le_bytes(*sum) + f32::from_le_bytes(*addend)).to_le_bytes();
        }
    }

    /// Rounding could hide a flipped low bit of an addend from the check of the sum.
    pub fn check_addends(bytes: &[u8]) -> Result<()> {
        let mut addends = bytes.as_chunks().0.iter().map(|addend| f32::from_le_bytes(*addend));
        match addends.find(|&addend| addend != addend as u32 as f32) {
            Some(wrong) => {
                Err(Error::failed(format!("verification failed: {wrong} was never sent")))
            }
            None => Ok(()),
        }
    }

    /// Writes this rank's input for the next operation.
    pub fn load_input(&mut self) {
        self.serial += 1;
        let weight = self.rank as u64 + 1;
        for (index, element) in self.elements.iter_mut().enumerate() {
            *element = ((weight * input(self.serial, index)) as f32).to_le_bytes();
        }
    }

    pub fn check_result(&self, operation: Operation) -> Result<()> {
        let ranks = self.blocks.ranks;
        match operation {
            Operation::Scatter => self.check_block(self.rank, 1),
            Operation::Allgather => {
                (0..ranks).try_for_each(|rank| self.check_block(rank, rank + 1))
            }
            Operation::ReduceScatter => self.check_block(self.rank, ranks * (ranks + 1) / 2),
        }
    }

    fn check_block(&self, block: usize, weight: usize) -> Result<()> {
        for index in element_range(self.blocks.bytes_of(block)) {
            let expected = (weight as u64 * input(self.serial, index)) as f32;
            if self.elements[index] != expected.to_le_bytes() {
                let found = f32::from_le_bytes(self.elements[index]);
                return Err(Error::failed(format!(
                    "verification failed: element {index} is {found}, and must be {expected}"
                )));
            }
        }
        Ok(())
    }
}
