"""The latency-bandwidth model, and the choice of all-reduce that follows from it.

    seconds = steps * latency + bytes sent / bandwidth + bytes combined / combining rate

all counted along the critical path. The networks' figures are constants and not measured at
start-up, so every rank makes the same choice, and makes it again in the next run.
"""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from mrframe.collective import schedules
from mrframe.errors import UsageError


class Network(NamedTuple):
    """The cost model's parameters for one kind of link."""

    latency: float  # seconds a step
    bandwidth: float  # bytes a second
    combining: float = inf  # bytes a second


SHM = Network(latency=0.5e-6, bandwidth=10e9, combining=10e9)
TCP = Network(latency=30e-6, bandwidth=1.25e9, combining=50e9)  # 10 Gbit/s, within a data centre

# The model does not see that the ring talks only to neighbours and loads every link alike.
RING_ALLOWANCE = 1.05


class Topology(NamedTuple):
    """The ranks on each node, and the network within a node."""

    nodes: Sequence[Sequence[int]]
    local: Network

    @property
    def size(self) -> int:
        return sum(map(len, self.nodes))


class Work(NamedTuple):
    """An algorithm's critical path. `sent` and `combined` are multiples of the array's size."""

    steps: int
    sent: float
    combined: float

    def seconds(self, nbytes: float, network: Network) -> float:
        per_byte = self.sent / network.bandwidth + self.combined / network.combining
        return self.steps * network.latency + nbytes * per_byte


FLAT = {
    "ring": schedules.ring,
    "halving_doubling": schedules.halving_doubling,
    "recursive_doubling": schedules.recursive_doubling,
    "tree": schedules.tree,
}
ALGORITHMS = ("auto", *FLAT, "hierarchical")
KEEP_RANK_ORDER = ("halving_doubling", "recursive_doubling", "tree")


def work(algorithm: str, size: int) -> Work:
    extra = int(schedules.surplus(size) > 0)  # one step to hand in, and one to hand back
    rounds = size.bit_length() - 1
    match algorithm:
        case "ring":
            return Work(2 * (size - 1), 2 * (1 - 1 / size), 1 - 1 / size)
        case "halving_doubling":
            share = 1 - 0.5**rounds + extra
            return Work(2 * (rounds + extra), 2 * share, share)
        case "recursive_doubling":
            return Work(rounds + 2 * extra, rounds + 2 * extra, rounds + extra)
    return Work(2 * (rounds + extra), 2 * (rounds + extra), rounds + extra)


def predict(algorithm: str, nbytes: int, topology: Topology) -> float:
    nodes, local = topology
    lanes, crowd = min(map(len, nodes)), max(map(len, nodes))
    if algorithm == "hierarchical":
        turns = (crowd - 1) // lanes
        within = work("ring", lanes).seconds(nbytes, local)
        handing = Work(2 * turns, 2 * turns, turns).seconds(nbytes, local)
        return handing + within + work("ring", len(nodes)).seconds(nbytes, TCP)
    network = local
    if len(nodes) > 1:
        # All of a node's ranks share its network card, but a ring leaves the node only once.
        in_runs = all(node[-1] - node[0] < len(node) for node in nodes)
        sharing = 1 if algorithm == "ring" and in_runs else crowd
        network = TCP._replace(bandwidth=TCP.bandwidth / sharing)
    return work(algorithm, topology.size).seconds(nbytes, network)


def choose(nbytes: int, topology: Topology, *, commutative: bool) -> str:
    candidates = [*FLAT] if commutative else [*KEEP_RANK_ORDER]
    if commutative and 1 < len(topology.nodes) < topology.size:
        candidates.append("hierarchical")

    def price(algorithm: str) -> float:
        return predict(algorithm, nbytes, topology) / (RING_ALLOWANCE if algorithm == "ring" else 1)

    return min(candidates, key=price)


def check_algorithm(algorithm: object, op: str, *, commutative: bool) -> None:
    if algorithm not in ALGORITHMS:
        raise UsageError(f"algorithm must be one of {', '.join(ALGORITHMS)}, not {algorithm!r}")
    if not commutative and algorithm not in ("auto", *KEEP_RANK_ORDER):
        raise UsageError(
            f"the {algorithm} algorithm combines ranks out of order, and {op} is not declared "
            f"commutative: declare it if it is, or use auto, {', '.join(KEEP_RANK_ORDER)}"
        )
