"""Whether work can have a GPU, found out before any actor starts."""

import os
import sys

from mrframe.errors import UsageError
from mrframe.kernels.cuda.device import require_gpu
from mrframe.runtime import session


def require_cuda() -> None:
    """Raise unless the workers of a job could each be given a GPU."""
    if session.settings().workers == 0:
        require_gpu()
    else:
        require_ray_gpus()


def require_ray_gpus() -> None:
    """Raise unless Ray has a GPU. A cluster's driver needs neither a GPU nor CuPy of its own."""
    if _will_be_embedded():
        require_gpu()  # which knows why not, and needs no Ray to be started
    embedded = session.ensure_ray().embedded is not None
    import ray

    if ray.cluster_resources().get("GPU"):
        return
    if embedded:
        raise UsageError("a GPU was asked for, and CUDA finds one, but Ray has not detected it")
    raise UsageError(
        "a GPU was asked for, but no node of the Ray cluster has one; if it scales them up on "
        "demand, have one started first"
    )


def _will_be_embedded() -> bool:
    ray = sys.modules.get("ray")
    if ray is not None and ray.is_initialized():
        return session.ensure_ray().embedded is not None
    return (session.settings().address or os.environ.get("RAY_ADDRESS") or "local") == "local"
