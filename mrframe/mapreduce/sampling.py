"""A random sample, in which a row's fate follows from the seed and its position alone.

So it does not depend on how the rows are cut into calls, which varies with the columns that a job
happens to use.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from numbers import Integral, Real

import numpy as np

from mrframe.dataflow import Batch
from mrframe.errors import UsageError
from mrframe.kernels import columns
from mrframe.mapreduce.plan import Plan, Sampled, Step

_STREAM = 0x6D72  # lest the draws be those that made the user's data, from the same seed


@dataclass(frozen=True)
class Draw(Step):
    fraction: float
    seed: int
    position: int = 0  # of this call's first row

    def __call__(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        # NumPy promises the same raw bits in every release; it does not promise the same floats.
        bits = np.random.PCG64(np.random.SeedSequence(self.seed, spawn_key=[_STREAM]))
        bits.advance(self.position)
        limit = int(self.fraction * 2**53)
        for batch in batches:
            keep = bits.random_raw(len(batch)) >> 11 < limit
            if isinstance(batch, list):
                yield list(compress(batch, keep.tolist()))
            else:
                yield batch.filter(columns.from_numpy(keep))

    def __str__(self) -> str:
        return f"sample {self.fraction} of the rows, with seed {self.seed}"


class CountRows(Step):
    """Gives one record."""

    def __call__(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        yield [sum(map(len, batches))]


def sample_of(plan: Plan, fraction: float, seed: int) -> Plan:
    if isinstance(fraction, bool) or not (isinstance(fraction, Real) and 0 <= fraction <= 1):
        raise UsageError(f"sample takes a fraction from 0 to 1, not {fraction!r}")
    if isinstance(seed, bool) or not (isinstance(seed, Integral) and seed >= 0):
        raise UsageError(f"seed must be an integer that is not negative, not {seed!r}")
    return Plan(Sampled(plan, Draw(float(fraction), int(seed))))
