"""`mrframe trace ring` and `trace halving-doubling`: print a schedule, and what it costs."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

from mrframe.cli.parsing import Command
from mrframe.cli.terminal import aligned
from mrframe.collective import cost
from mrframe.collective.executor import SEGMENT_BYTES, chunk_bounds
from mrframe.collective.schedules import Merge, Step

app = typer.Typer()

MOST_RANKS = 4096
SHOWN_IN_FULL = 16  # ranks; of more, the first two and the last play every part that there is

_PREFIXES = {"": 1.0} | {
    prefix + binary: (1024.0 if binary else 1000.0) ** power
    for power, prefix in enumerate("kmgt", 1)
    for binary in ("", "i")
}
_SIZES = _PREFIXES | {f"{prefix}b": scale for prefix, scale in _PREFIXES.items()}
_RATES = _SIZES | {f"{prefix}bit": scale / 8 for prefix, scale in _PREFIXES.items()}
_TIMES = {"": 1.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "\N{MICRO SIGN}s": 1e-6, "ns": 1e-9}

Ranks = Annotated[int, typer.Option(min=1, max=MOST_RANKS, help="How many ranks there are.")]
Size = Annotated[str, typer.Option(help="Of each rank's array, such as 4096, 1MB or 64MiB.")]
Latency = Annotated[str, typer.Option(help="Of one step, such as 30us or 1ms.")]
Bandwidth = Annotated[str, typer.Option(help="Of one link, such as 10Gbit/s or 1.25GB/s.")]
Shown = Annotated[
    list[int] | None,
    typer.Option(
        "--rank", help=f"Show this rank; repeatable. Default: all, up to {SHOWN_IN_FULL}."
    ),
]


def _add_all_reduce(algorithm: str, summary: str) -> None:
    @app.command(algorithm.replace("_", "-"), help=summary, cls=Command)
    def command(
        ranks: Ranks = 4,
        size: Size = "64MiB",
        latency: Latency = "30us",
        bandwidth: Bandwidth = "10Gbit/s",
        shown: Shown = None,
    ) -> None:
        nbytes = round(_quantity("--size", size, _SIZES))
        rate = _quantity("--bandwidth", bandwidth.removesuffix("/s"), _RATES)
        if not rate:
            raise typer.BadParameter("it must be more than 0", param_hint="--bandwidth")
        if not all(0 <= rank < ranks for rank in shown or ()):
            raise typer.BadParameter(f"the ranks are 0 to {ranks - 1}", param_hint="--rank")
        network = cost.Network(_quantity("--latency", latency, _TIMES), rate)
        shown = shown or ([*range(ranks)] if ranks <= SHOWN_IN_FULL else [0, 1, ranks - 1])
        print(*_trace(algorithm, ranks, nbytes, network, sorted(set(shown))), sep="\n")


_add_all_reduce("ring", "The ring all-reduce: reduce-scatter, then all-gather.")
_add_all_reduce("halving_doubling", "The all-reduce by recursive halving, then doubling.")


def _trace(
    algorithm: str, size: int, nbytes: int, network: cost.Network, shown: list[int]
) -> Iterator[str]:
    schedules = {rank: cost.FLAT[algorithm](rank, size) for rank in shown}
    chunks, steps = schedules[shown[0]]
    bounds = chunk_bounds(nbytes, chunks)

    def bytes_sent(step: Step) -> int:
        return bounds[step.send.chunks.stop] - bounds[step.send.chunks.start] if step.send else 0

    yield f"{algorithm} of {nbytes:,} bytes over {size} ranks: {len(steps)} steps, {chunks} chunks"
    if len(shown) < size:
        yield f"Showing {len(shown)} of the ranks; choose others with --rank."
    rows = [
        [index + 1, rank, f"{bytes_sent(step):,}", *_actions(step)]
        for index in range(len(steps))
        for rank in shown
        for step in [schedules[rank].steps[index]]
    ]
    yield from _table(["step", "rank", "bytes sent", "sends", "receives"], rows, numbers=3)

    totals = {rank: sum(map(bytes_sent, schedules[rank].steps)) for rank in shown}
    rows = [[rank, f"{sent:,}", f"{sent / (nbytes or 1):.3f}"] for rank, sent in totals.items()]
    yield from _table(["rank", "bytes sent", "arrays"], rows, numbers=3)

    rows = []
    for name in cost.FLAT:
        work = cost.work(name, size)
        parts = (work.steps * network.latency, work.sent * nbytes / network.bandwidth)
        times = map(_duration, (*parts, work.seconds(nbytes, network)))
        rows.append([work.steps, *times, f"{name} *" if name == algorithm else name])
    yield ""
    yield f"Cost model, at {_duration(network.latency)} and {network.bandwidth / 1e9:g} GB/s:"
    yield from _table(["steps", "latency", "transfer", "predicted", "algorithm"], rows, numbers=4)
    if (buckets := -(-nbytes // (chunks * SEGMENT_BYTES))) > 1 and steps:
        yield ""
        yield (
            f"To stay in cache the array takes these steps in {buckets:,} buckets, which adds "
            f"up to {_duration((buckets - 1) * len(steps) * network.latency)} of latency."
        )


def _actions(step: Step) -> tuple[str, str]:
    def named(chunks: range) -> str:
        return f"chunks {chunks[0]}-{chunks[-1]}" if len(chunks) > 1 else f"chunk {chunks[0]}"

    send, receive = step
    sends = f"{named(send.chunks)} to {send.peer}" if send else "-"
    if receive is None:
        return sends, "-"
    then = "keeps" if receive.merge is Merge.REPLACE else "combines"
    return sends, f"{named(receive.chunks)} from {receive.peer}, {then}"


def _table(header: list[str], rows: Sequence[Sequence[object]], *, numbers: int) -> list[str]:
    return ["", *aligned([header, *rows], numbers=numbers)]


def _quantity(option: str, text: str, units: dict[str, float]) -> float:
    match = re.fullmatch(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d\d?)?)\s*(\D*?)\s*", text.lower())
    if match is None or match[2] not in units:
        raise typer.BadParameter(
            f"cannot read {text!r}: see --help for examples", param_hint=option
        )
    return float(match[1]) * units[match[2]]


def _duration(seconds: float) -> str:
    unit = "s" if seconds >= 1 else "ms" if seconds >= 1e-3 else "us"
    return f"{seconds / _TIMES[unit]:.4g} {unit}"
