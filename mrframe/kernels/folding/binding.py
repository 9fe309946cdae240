"""From a monoid and the types of its columns, to the `Folder` that runs it."""

from collections.abc import Sequence

import pyarrow as pa

from mrframe.algebra.monoid import Binding, Monoid
from mrframe.kernels import columns
from mrframe.kernels.folding.compiled_folder import CompiledFolder
from mrframe.kernels.folding.folder import Folder
from mrframe.kernels.folding.python_folder import PythonFolder
from mrframe.kernels.folding.vector_folder import VectorFolder


def bind(monoid: Monoid, types: Sequence[pa.DataType]) -> Binding:
    monoid._require_no_survey()
    return monoid._bind(monoid._input_types([columns.decoded(type_) for type_ in types]))


def folder_of(binding: Binding) -> Folder:
    folder = CompiledFolder(binding) if binding.monoid.compiled else PythonFolder(binding)
    return folder if binding.coordinates is None else VectorFolder(folder, binding.coordinates)
