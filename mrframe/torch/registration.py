"""Register the backend. torch calls this as it is imported, so it must stay quick and never fail.

That is for Ray Train, whose workers form their group before they import anything of the user's.
"""

from typing import Any


def register() -> None:
    from torch import distributed

    if distributed.is_available() and "mrframe" not in distributed.Backend.backend_list:
        distributed.Backend.register_backend("mrframe", _create, True, devices=["cpu", "cuda"])


def _create(group: Any, options: Any) -> Any:
    from mrframe.torch import rendezvous

    return rendezvous.create(group)
