"""A Frame's `reduce_by_key` and `reduce`, with the mappers' states on a GPU.

A batch's keys become group ids on the CPU, as ever, so any key will do. Its values are folded on
the device, where the states stay until the mapper ends or its budget is used. The shards are those
of the CPU's mappers, and the usual reducers merge them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from mrframe.dataflow import Batch, Columns
from mrframe.errors import CompileError
from mrframe.mapreduce.aggregation import Aggregation, ByKey, Total, binding_for
from mrframe.mapreduce.plan import Exchange

if TYPE_CHECKING:
    from mrframe.kernels.cuda.buffers import DeviceBuffer
    from mrframe.kernels.grouping.partition import Partials
    from mrframe.mapreduce.folds import Folds


@dataclass(frozen=True, kw_only=True)
class _OnDevice(Aggregation):
    device: ClassVar[str] = "cuda"

    def columns(self, given: Columns) -> Columns:
        """Refuses what a GPU cannot run. That takes no GPU, so it happens on the driver too."""
        from mrframe.kernels.cuda.fold_kernel import DeviceKernel

        result = super().columns(given)
        for monoid in self.aggregates.values():
            if (binding := binding_for(monoid, given)) is not None:
                DeviceKernel(binding)
            elif not monoid.compiled:
                raise CompileError(f"{monoid} cannot run on a GPU, as it is not compiled")
        return result

    def survey(self) -> Exchange | None:
        survey = super().survey()
        return DeviceTotal(aggregates=survey.aggregates) if isinstance(survey, Total) else None

    def details(self, given: Columns) -> Iterator[str]:
        for name, monoid in self.aggregates.items():
            yield f"{name} = {monoid}: folded on a GPU, merged on the CPU"


@dataclass(frozen=True, kw_only=True)
class DeviceByKey(_OnDevice, ByKey):
    def _combined(
        self, folds: "Folds", batches: Iterator[Batch], budget: int | None
    ) -> Iterator[tuple[list["Partials"], bool]]:
        from mrframe.kernels.grouping.groups import Grouper
        from mrframe.kernels.grouping.partition import Partials

        while True:
            grouper, buffers = Grouper(), _buffers(folds)
            for batch in batches:
                ids = grouper.ids(folds.key_arrays(batch))
                _fold(buffers, folds, batch, ids, grouper.table.count)
                if budget and grouper.table.nbytes + sum(s.nbytes for s in buffers) > budget:
                    break
            if not grouper.table.count:
                return
            yield [Partials(grouper.table.keys(), [buffer.packed() for buffer in buffers])], True


@dataclass(frozen=True, kw_only=True)
class DeviceTotal(_OnDevice, Total):
    def _totals(self, folds: "Folds", batches: Iterator[Batch]) -> list[Any]:
        buffers = _buffers(folds)
        for batch in batches:
            _fold(buffers, folds, batch, None, 1)
        return [buffer.packed() for buffer in buffers]


def _buffers(folds: "Folds") -> list["DeviceBuffer"]:
    from mrframe.kernels.cuda.buffers import DeviceBuffer
    from mrframe.kernels.cuda.device import require_gpu

    require_gpu()
    return [DeviceBuffer(maker.binding, keyed=bool(folds.key_names)) for maker in folds.makers]


def _fold(
    buffers: Sequence["DeviceBuffer"], folds: "Folds", batch: Batch, ids: Any, groups: int
) -> None:
    from mrframe.kernels.cuda.buffers import DeviceBatch

    sent = DeviceBatch(len(batch), ids)
    for buffer, arrays in zip(buffers, folds.inputs(batch), strict=True):
        buffer.extend(groups)
        buffer.fold(sent, arrays)
