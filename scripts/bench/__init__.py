"""Benchmarks of wirecost beside other tools. docs/performance.md gives the method."""


class BenchError(Exception):
    """A measurement could not be taken. The text names the cause."""
