"""The error that a failed collective raises."""

from collections.abc import Iterable
from itertools import groupby

from mrframe.errors import Error


class CollectiveError(Error):
    """Ranks disagreed on a call, or one of them died, left or stalled.

    `ranks` holds those at fault: after a disagreement, all but the largest party.
    """

    def __init__(self, message: str, ranks: Iterable[int] = ()) -> None:
        super().__init__(message)
        self.ranks = tuple(ranks)


def name_ranks(ranks: Iterable[int]) -> str:
    """Ranks as the subject of a sentence: "rank 1", or "ranks 0-2, 5"."""
    ordered = sorted(ranks)
    consecutive = groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])
    runs = [[rank for _, rank in run] for _, run in consecutive]
    spans = (f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)
    return f"rank{'s' if len(ordered) > 1 else ''} {', '.join(spans)}"
