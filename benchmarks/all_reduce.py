"""All-reduce beside MPICH and Gloo: a float32 sum in place, with mrframe's checks on.

    python -m benchmarks.all_reduce [--ranks N]... [--largest BYTES] [--rounds N]

The contenders take turns, round after round, so that a machine's moods fall on all of them alike.
Exits with 1 if a target is missed.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from statistics import median
from typing import Annotated

import typer

import mrframe as mr
from benchmarks.collectives.footprint import footprint, time_to_name_a_death
from benchmarks.collectives.peers import peer
from benchmarks.collectives.timing import measure

KIB, MIB = 2**10, 2**20
SIZES = [KIB, 16 * KIB, 128 * KIB, MIB, 16 * MIB, 64 * MIB, 256 * MIB]

# Ranks, contender, peer, the least ratio of the peer's time to the contender's, and at which sizes.
TARGETS = [
    (2, "mrframe", "MPICH", 2.0, [64 * MIB]),
    (2, "mrframe", "MPICH tuned", 1.5, SIZES[3:]),
    (2, "mrframe", "MPICH tuned", 1.0, [KIB]),
    (2, "mrframe", "Gloo", 4.0, SIZES),
    (2, "mrframe tcp", "Gloo", 1.3, SIZES),
    (4, "mrframe ring", "MPICH", 1.0, [64 * MIB]),
]

Rounds = dict[str, dict[int, list[float]]]  # contender -> bytes -> each round's seconds


def on_rank(comm: mr.Communicator, algorithm: str, nbytes: int) -> float:
    def bind(x: object) -> Callable[[], object]:
        return lambda: comm.all_reduce(x, out=x, algorithm=algorithm)

    return measure(bind, comm.rank, comm.size, nbytes)


def race(size: int, sizes: list[int], rounds: int) -> Rounds:
    with ExitStack() as stack:
        shm = stack.enter_context(mr.Group(size, transport="shm"))
        tcp = stack.enter_context(mr.Group(size, transport="tcp"))
        contenders: dict[str, Callable[[int], list[float]]] = {
            "mrframe": partial(shm.run, on_rank, "auto"),
            "mrframe ring": partial(shm.run, on_rank, "ring"),
            "MPICH": stack.enter_context(peer("mpich", size)),
            "MPICH tuned": stack.enter_context(peer("mpich", size, tuned=True)),
            "mrframe tcp": partial(tcp.run, on_rank, "auto"),
            "Gloo": stack.enter_context(peer("gloo", size)),
        }
        times: Rounds = {name: {nbytes: [] for nbytes in sizes} for name in contenders}
        for _ in range(rounds):
            for nbytes in sizes:
                for name, contender in contenders.items():
                    times[name][nbytes].append(max(contender(nbytes)))
    return times


def speedups(times: Rounds, ours: str, theirs: str, nbytes: int) -> list[float]:
    return [b / a for a, b in zip(times[ours][nbytes], times[theirs][nbytes], strict=True)]


def report(size: int, times: Rounds) -> Iterator[str]:
    sizes = list(times["mrframe"])

    def timed(name: str, nbytes: int) -> str:
        seconds = median(times[name][nbytes])
        bus = nbytes * 2 * (size - 1) / size / seconds
        return f"{figure(seconds * 1e3)} ({figure(bus / 1e9, 2)})"

    def compared(pair: tuple[str, str], nbytes: int) -> str:
        ratios = speedups(times, *pair, nbytes)
        return f"{figure(median(ratios))} ({figure(min(ratios), 2)}-{figure(max(ratios), 2)})"

    yield f"\n{size} ranks: ms, and bus bandwidth in GB/s\n"
    yield from table(["Size", *times], [[named(n), *(timed(c, n) for c in times)] for n in sizes])
    pairs = [("mrframe", "MPICH"), ("mrframe", "MPICH tuned"), ("mrframe", "Gloo")]
    pairs += [("mrframe ring", "MPICH"), ("mrframe tcp", "Gloo")]
    yield f"\n{size} ranks: times as fast, and the range over the rounds\n"
    header = ["Size", *(f"{ours} / {theirs}" for ours, theirs in pairs)]
    yield from table(header, [[named(n), *(compared(pair, n) for pair in pairs)] for n in sizes])


def misses(size: int, times: Rounds) -> Iterator[str]:
    for ranks, ours, theirs, least, sizes in TARGETS:
        for nbytes in sorted(set(sizes) & set(times[ours])) if ranks == size else ():
            if (ratio := median(speedups(times, ours, theirs, nbytes))) < least:
                yield f"{size} ranks, {named(nbytes)}: {ours} / {theirs} {ratio:.2f} < {least:.2g}"


def table(header: list[str], rows: list[list[str]]) -> Iterator[str]:
    for cells in (header, ["---"] * len(header), *rows):
        yield f"| {' | '.join(cells)} |"


def named(nbytes: int) -> str:
    return f"{nbytes // MIB} MiB" if nbytes >= MIB else f"{nbytes // KIB} KiB"


def figure(value: float, digits: int = 3) -> str:
    return f"{float(f'{value:.{digits}g}'):g}"


def main(
    ranks: Annotated[list[int] | None, typer.Option(help="Repeatable. Default: 2 and 4.")] = None,
    largest: Annotated[int, typer.Option(help="The largest array, in bytes.")] = SIZES[-1],
    rounds: int = 7,
) -> None:
    missed = []
    for size in ranks or [2, 4]:
        times = race(size, [nbytes for nbytes in SIZES if nbytes <= largest], rounds)
        print(*report(size, times), sep="\n", flush=True)
        missed += misses(size, times)

        rows = []
        for transport in ("shm", "tcp"):
            with mr.Group(size, transport=transport) as group:
                by_rank = group.run(footprint)
                worst = {name: max(figures[name] for figures in by_rank) for name in by_rank[0]}
                worst["a death named after, ms"] = time_to_name_a_death(group)
            rows.append([transport, *(f"{value:.1f}" for value in worst.values())])
        print(f"\n{size} ranks: a rank's memory beyond its array of 256 MiB, and its waiting\n")
        print(*table(["Transport", *worst], rows), sep="\n")
    print(
        "",
        *(f"Missed: {miss}" for miss in missed) if missed else ["Every speed target is met."],
        sep="\n",
    )
    raise typer.Exit(bool(missed))


if __name__ == "__main__":
    typer.run(main)
