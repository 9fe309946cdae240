"""Whether work can have a GPU, found out before any actor starts."""

import os
import sys
from importlib import import_module
from pathlib import Path

from mrframe.errors import UsageError, WorkerError
from mrframe.kernels.cuda.device import require_gpu
from mrframe.runtime import session

# Where `ray up` leaves it on the head. Ray's autoscaler does not publish its node types.
AUTOSCALER_CONFIG = "~/ray_bootstrap_config.yaml"
HEAD_SECONDS = 60
_NONE = "a GPU was asked for, but no node of the Ray cluster has one"


def require_cuda() -> None:
    """Raise unless the workers of a job could each be given a GPU, now or on a new node."""
    if session.settings().workers == 0:
        require_gpu()
    elif not _ray_has_gpus() and not _ray_may_launch_gpus():
        raise UsageError(f"{_NONE}, and `ray up` gave it no type of node with one to launch")


def require_ray_gpus() -> None:
    """Raise unless Ray has a GPU now."""
    if not _ray_has_gpus():
        raise UsageError(f"{_NONE}, and a Group does not wait for one: set `min_workers`")


def _ray_has_gpus() -> bool:
    """A cluster's driver needs neither a GPU nor CuPy of its own."""
    if _will_be_embedded():
        require_gpu()  # which knows why not, and needs no Ray to be started
    embedded = session.ensure_ray().embedded is not None
    import ray

    found = bool(ray.cluster_resources().get("GPU"))
    if embedded and not found:
        raise UsageError("a GPU was asked for, and CUDA finds one, but Ray has not detected it")
    return found


def _ray_may_launch_gpus() -> bool:
    import ray

    from mrframe.runtime.ray_internals import HEAD_RESOURCE

    on_head = ray.remote(num_cpus=0, resources={HEAD_RESOURCE: 0.001})(_launches_gpus)
    try:
        return bool(ray.get(on_head.remote(AUTOSCALER_CONFIG), timeout=HEAD_SECONDS))
    except ray.exceptions.RayError as error:
        raise WorkerError(f"{_NONE}, and its head cannot say if one may be launched") from error


def _launches_gpus(config_path: str) -> bool:
    path = Path(config_path).expanduser()
    config = (import_module("yaml").safe_load(path.read_text()) if path.exists() else None) or {}
    return any(
        kind.get("resources", {}).get("GPU") and kind.get("max_workers") != 0
        for kind in config.get("available_node_types", {}).values()
    )


def _will_be_embedded() -> bool:
    ray = sys.modules.get("ray")
    if ray is not None and ray.is_initialized():
        return session.ensure_ray().embedded is not None
    return (session.settings().address or os.environ.get("RAY_ADDRESS") or "local") == "local"
