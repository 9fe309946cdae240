"""Vectors are folded by a state for each coordinate."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import mrframe as mr
from mrframe.kernels.folding.binding import bind, kernel_of


def test_coordinates_that_are_python_objects_scan(in_process):
    vectors = pa.array([[Decimal(1), Decimal(10**25)]] * 3, pa.list_(pa.decimal128(30, 0)))
    sums = mr.from_arrow({"v": vectors}, partitions=2).scan(s=mr.Sum("v")).to_arrow()["s"]
    assert sums.to_pylist() == [[n, n * 10**25] for n in (1, 2, 3)]


def test_a_coordinates_id_cannot_wrap():
    kernel = kernel_of(bind(mr.Sum(), [pa.list_(pa.float64(), 1024)]))
    with pytest.raises(mr.UsageError, match="use more partitions"):
        kernel.merge_by(kernel.empty(1), np.int32([2**21]), kernel.empty(1))
