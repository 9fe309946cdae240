"""Before any data moves, the ranks make sure that they all made the same call.

Each compares a fingerprint of its call with the rank 1, 2, 4, ... places before it, and passes on
`_DISSENT` instead once it has seen a difference. After log p rounds of eight bytes every rank knows
whether all agree, and knows that all have arrived, so this is the barrier too. If they differ they
exchange the calls in full, to say how, and the links are left as clean as after a call that worked.
"""

import hashlib
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import TracebackType
from typing import Self

import numpy as np

from mrframe.collective import schedules
from mrframe.collective.background import Background
from mrframe.collective.errors import CollectiveError, name_ranks
from mrframe.collective.executor import execute, plan_of
from mrframe.collective.mesh import Mesh
from mrframe.collective.operands import Form
from mrframe.errors import Error, UsageError

_DISSENT = 0
_MOST_SHOWN = 3  # parties to a disagreement, and facts of each


class Signature:
    """A call, as every rank must make it.

    A rank that only receives may leave out the operand, and then learns the others' `form`.
    """

    def __init__(
        self, name: str, options: Mapping[str, str], form: Form | None = None, refusal: str = ""
    ) -> None:
        self.name, self.options, self.form, self.refusal = name, options, form, refusal
        self.facts = {**(form.facts() if form else {}), **options}
        digest = hashlib.blake2b(repr((name, form is None, self.facts)).encode(), digest_size=8)
        self.fingerprint = _DISSENT if refusal else int.from_bytes(digest.digest()) >> 9 | 1


class Turn:
    """One rank's way through a call, such that however it ends no peer is left in doubt.

    with turn.of("broadcast"):
        ...                     # an error here still joins the agreement, as a refusal
        turn.agree(signature)
        ...                     # an error here ends the group, and the peers are told why
    """

    def __init__(self, mesh: Mesh) -> None:
        self._mesh, self._watch = mesh, mesh.watch
        self.background = Background(mesh.watch)
        self.settle: Callable[[], None] | None = None  # the end of every call that has worked
        self._busy = threading.Lock()
        self._agreeing = self._in_step = False
        distances = [1 << k for k in range((mesh.size - 1).bit_length())]
        self._rounds = [
            ((mesh.rank + d) % mesh.size, (mesh.rank - d) % mesh.size) for d in distances
        ]

    def of(self, name: str) -> Self:
        if self.background.last is not None:
            self.background.finish()
        if not self._busy.acquire(False):
            raise UsageError(
                f"{name} was called during {self._watch.doing}: ranks must make their calls in one "
                "order, so a communicator takes one at a time"
            )
        if (failure := self._watch.failure) is not None:
            self._busy.release()
            raise CollectiveError(f"{name} needs a new group, as {failure}", failure.ranks)
        self._watch.doing = name
        self._agreeing = self._in_step = False
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        watch = self._watch
        try:
            if error is None:
                if self.settle is not None:
                    self.settle()
                self._in_step = True
            elif not self._agreeing and isinstance(error, Exception):
                with suppress(CollectiveError):  # this rank's own error is the better one
                    self.agree(Signature(watch.doing, {}, refusal=summary(error)))
        except BaseException as later:
            error = error or later
            raise
        finally:
            if self._in_step:
                watch.calls += 1
            else:
                watch.leave(f"rank {watch.rank} raised {summary(error)}", [watch.rank])
            self._busy.release()

    def agree(self, signature: Signature) -> Form | None:
        """Wait for every rank, and return the form of their operands."""
        self._agreeing = True
        links, note = self._mesh.links, signature.fingerprint
        for to, source in self._rounds:
            links[to].tell(note)
            if links[source].hear() != note:
                note = _DISSENT
        return signature.form if note != _DISSENT else self._reconcile(signature)

    def unanimous(self, error: Error) -> Error:
        """`error`, for raising where every rank raises it, so that the group can go on."""
        self._in_step = True
        return error

    def _reconcile(self, own: Signature) -> Form | None:
        rank, size = self._mesh.rank, self._mesh.size
        gathered = np.full(size, own, object)
        plan = plan_of(schedules.ring_all_gather, (rank, size), size, gathered.itemsize)
        execute(plan, self._mesh.links_for(gathered), gathered, gathered)
        signatures = gathered.tolist()
        if (error := disagreement(signatures)) is not None:
            raise self.unanimous(error)
        return own.form or next(other.form for other in signatures if other.form)


def summary(error: BaseException | None) -> str:
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    return text if len(text) <= 500 else f"{text[:500]}..."


def disagreement(signatures: Sequence[Signature]) -> CollectiveError | None:
    if refusing := [rank for rank, signature in enumerate(signatures) if signature.refusal]:
        first = signatures[refusing[0]]
        return CollectiveError(
            f"{first.name} failed: rank {refusing[0]} raised {first.refusal}", refusing
        )

    lender = next((signature for signature in signatures if signature.form), None)
    parties: dict[tuple[str, tuple[tuple[str, str], ...]], list[int]] = {}
    for rank, signature in enumerate(signatures):
        if lender and not signature.form and signature.name == lender.name:
            signature = Signature(signature.name, signature.options, lender.form)
        parties.setdefault((signature.name, tuple(signature.facts.items())), []).append(rank)
    if len(parties) == 1:
        return None

    shared = set.intersection(*(set(facts) for _, facts in parties))
    sides = []
    for (name, facts), ranks in list(parties.items())[:_MOST_SHOWN]:
        own = [f"{key}: {value}" for key, value in facts if (key, value) not in shared]
        shown = ", ".join(own[:_MOST_SHOWN] + ["..."] * (len(own) > _MOST_SHOWN))
        sides.append(f"{name_ranks(ranks)} called {name}({shown})")
    sides += ["and others differ too"] * (len(parties) > _MOST_SHOWN)
    majority = max(parties.values(), key=len)
    outvoted = [rank for rank in range(len(signatures)) if rank not in majority]
    return CollectiveError(f"ranks disagree: {'; '.join(sides)}", outvoted)
