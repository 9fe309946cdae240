"""Whether work that could be done in this process may go to the pool instead."""

import sys

from mrframe.runtime import session


def has_workers() -> bool:
    """Not with `workers=0`, and not inside a worker or a rank, which has one core's share."""
    if session.settings().workers == 0:
        return False
    ray = sys.modules.get("ray")
    if ray is None or not ray.is_initialized():
        return True
    return bool(ray.get_runtime_context().worker.mode != ray.WORKER_MODE)
