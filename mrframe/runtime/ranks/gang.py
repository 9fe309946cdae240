"""Gang scheduling: reserve a placement group for all the ranks, or say why they do not fit."""

from typing import Any

import ray
from ray.util.placement_group import PlacementGroup

from mrframe.errors import WorkerError

# What an idle rank occupies. Reserving it makes Ray refuse a group that no cluster node could hold.
RANK_MEMORY = 200 * 2**20
# Long enough for an idle pool or a group that has just closed to give its CPUs back.
PLACEMENT_SECONDS = 10
GPU_PARTS = 10_000  # Ray counts no finer


def reserve(size: int, cpus: float, device: str = "cpu") -> tuple[PlacementGroup, dict[str, Any]]:
    """A bundle for each rank, and the options with which an actor takes one."""
    bundle: dict[str, float] = {"memory": RANK_MEMORY, **({"CPU": cpus} if cpus else {})}
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if device == "cuda":
        bundle["GPU"] = gpu_share(size, sum(int(node.get("GPU", 0)) for node in nodes))
    wanted = f"cannot place {size} ranks, each with {_described(bundle)}"
    room = sum(min(_room(node, name, need) for name, need in bundle.items()) for node in nodes)
    if room < size:
        total = _described(ray.cluster_resources(), bundle)
        raise WorkerError(f"{wanted}: Ray has {total} in all, which is room for {room:g}")

    # Shared memory is the quicker way, but not at the price of crowding one node of many.
    one_will_do = any(node.get("CPU", 0) >= size * max(cpus, 1) for node in nodes)
    strategy = "PACK" if cpus or one_will_do or device == "cuda" else "SPREAD"
    group = ray.util.placement_group([bundle] * size, strategy)
    try:
        if not group.wait(PLACEMENT_SECONDS):
            free = _described(ray.available_resources(), bundle)
            raise WorkerError(f"{wanted}: other work holds all but {free}")
    except BaseException:
        ray.util.remove_placement_group(group)
        raise
    return group, {"num_cpus": cpus, "num_gpus": bundle.get("GPU", 0), "memory": RANK_MEMORY}


def gpu_share(size: int, gpus: int) -> float:
    """A whole GPU for each rank if there are enough, or else as few ranks to one as can be."""
    return (GPU_PARTS // -(-size // max(gpus, 1))) / GPU_PARTS


def _room(node: dict[str, float], name: str, need: float) -> float:
    """How many ranks a node's resource has room for. No rank can straddle two GPUs."""
    total = node.get(name, 0)
    return total * (GPU_PARTS // round(need * GPU_PARTS)) if name == "GPU" else total // need


def _described(resources: dict[str, float], like: dict[str, float] | None = None) -> str:
    names = [name for name in ("CPU", "GPU") if name in (like or resources)]
    counts = ", ".join(f"{resources.get(name, 0):g} {name}s" for name in names)
    return f"{counts and f'{counts} and '}{resources.get('memory', 0) / 2**20:,.0f} MiB of memory"
