"""A function's control-flow graph, in Numba's IR. It comes from bytecode, so needs no source."""

from types import CodeType, FunctionType

from numba.core import analysis
from numba.core.compiler import run_frontend

from mrframe.kernels.cuda.values import Unsupported


class ControlFlowGraph:
    """A function's basic blocks, in an order in which only the ends of loops jump back."""

    def __init__(self, function: FunctionType) -> None:
        try:
            self.blocks = run_frontend(function).blocks
        except Exception as error:  # Numba raises many kinds, not all of them its own
            raise Unsupported(str(error).strip().partition("\n")[0]) from None
        graph = analysis.compute_cfg_from_blocks(self.blocks)
        uses = analysis.compute_use_defs(self.blocks)
        self.order = self._postorder(min(self.blocks), set())[::-1]
        self.live = analysis.compute_live_map(graph, self.blocks, uses.usemap, uses.defmap)
        self.loops = {head: loop.body for head, loop in graph.loops().items()}
        self.changed = {
            head: set().union(*(uses.defmap[label] for label in labels))
            for head, labels in self.loops.items()
        }

    def _postorder(self, label: int, seen: set[int]) -> list[int]:
        """A depth-first postorder. Numba's `topo_order` can put a block before its predecessor."""
        if label in seen:
            return []
        seen.add(label)
        targets = reversed(self.blocks[label].terminator.get_targets())
        return [*(later for target in targets for later in self._postorder(target, seen)), label]


_graphs: dict[CodeType, ControlFlowGraph] = {}


def graph_of(function: FunctionType) -> ControlFlowGraph:
    """The graph, cached by code object: so its values for globals and cells must not be used."""
    if function.__code__ not in _graphs:
        _graphs[function.__code__] = ControlFlowGraph(function)
    return _graphs[function.__code__]
