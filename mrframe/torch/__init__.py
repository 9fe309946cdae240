"""The "mrframe" backend of `torch.distributed`. Importing this package registers it.

    import mrframe.torch

    torch.distributed.init_process_group("mrframe")  # under torchrun or Ray Train
    mrframe.torch.init_process_group(comm)  # inside a Group

From the top down:

    registration    tells torch of the backend, and loads nothing else until it is used
    rendezvous      connects the ranks through torch's store
    process_group   takes torch's arguments apart, and runs a call now or in the background
    calls           torch's collectives, as a `Communicator`'s
    work            torch's handles to calls that have been started
"""

from typing import TYPE_CHECKING, Any

from mrframe.torch.registration import register

if TYPE_CHECKING:
    from mrframe.collective.communicator import Communicator

__all__ = ["communicator", "init_process_group"]

register()


def init_process_group(comm: "Communicator") -> None:
    """Make the ranks of `comm` torch's default process group. Every one of them calls this.

    A later `Group.run` may call it again. Destroying the process group leaves `comm` open.
    """
    from mrframe.torch import rendezvous

    rendezvous.adopt(comm)


def communicator(group: Any = None) -> "Communicator":
    """The `Communicator` behind a process group, or the default one: for an `Accumulator`, say."""
    from mrframe.torch import rendezvous

    return rendezvous.communicator_of(group)
