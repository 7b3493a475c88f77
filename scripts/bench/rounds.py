"""Interleaved rounds, and medians with their intervals."""

import math
import random
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from . import BenchError

Figures = dict[str, float]
Contender = Callable[[], Figures]
Samples = dict[str, list[Figures]]


def interleave(contenders: Mapping[str, Contender], rounds: int, seed: int = 1) -> Samples:
    """Runs every contender once in each round, in a shuffled order, so that drift favours none."""
    samples: Samples = {name: [] for name in contenders}
    order = list(contenders)
    shuffler = random.Random(seed)
    for number in range(1, rounds + 1):
        print(f"round {number} of {rounds}", file=sys.stderr, flush=True)
        shuffler.shuffle(order)
        for name in order:
            try:
                samples[name].append(contenders[name]())
            except BenchError as error:
                raise BenchError(f"{name}: {error}") from error
    return samples


@dataclass(frozen=True)
class Estimate:
    """A median, and two of the values between which the true median lies."""

    median: float
    low: float
    high: float

    @staticmethod
    def of(values: Sequence[float]) -> "Estimate":
        ordered = sorted(values)
        trimmed = trimmed_for_interval(len(ordered))
        return Estimate(statistics.median(ordered), ordered[trimmed], ordered[-1 - trimmed])


def coverage(count: int, trimmed: int) -> float:
    """The chance that the median lies within `count` values less `trimmed` at each end."""
    outside: float = sum(math.comb(count, below) for below in range(trimmed + 1)) / 2**count
    return 1 - 2 * outside


def trimmed_for_interval(count: int) -> int:
    """The most values that each end can lose while the rest cover the median at 95%."""
    return max((n for n in range(count // 2) if coverage(count, n) >= 0.95), default=0)
