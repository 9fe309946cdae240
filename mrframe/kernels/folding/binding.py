"""Bind a monoid to the types of its columns, and choose the `FoldKernel` that runs it."""

from collections.abc import Sequence

import pyarrow as pa

from mrframe.algebra.monoid import Binding, Monoid
from mrframe.kernels import columns
from mrframe.kernels.folding.compiled_kernel import CompiledKernel
from mrframe.kernels.folding.kernel import FoldKernel
from mrframe.kernels.folding.python_kernel import PythonKernel
from mrframe.kernels.folding.vector_kernel import VectorKernel


def bind(monoid: Monoid, types: Sequence[pa.DataType]) -> Binding:
    monoid._require_single_pass()
    return monoid._bind(monoid._input_types([columns.decoded(type_) for type_ in types]))


def kernel_of(binding: Binding) -> FoldKernel:
    kernel = CompiledKernel(binding) if binding.monoid.compiled else PythonKernel(binding)
    return kernel if binding.coordinates is None else VectorKernel(kernel, binding.coordinates)
