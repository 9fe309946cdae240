"""Run a command's job: choose where, and show how it is going."""

import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import pyarrow as pa

import mrframe as mr
from mrframe.kernels import columns
from mrframe.mapreduce.aggregation import Total
from mrframe.runtime import report

# One core gets through about this much in the seconds that Ray takes to start.
SMALL_INPUT_BYTES = 1 << 30
QUIET_SECONDS = 1.0  # work that ends sooner shows no progress


@contextmanager
def running(
    frame: mr.Frame,
    workers: int | None,
    address: str | None,
    show_report: bool,
    checking: Mapping[str, mr.Monoid] | None = None,
) -> Iterator[None]:
    """`checking` are aggregates still to be applied, whose faults are found before Ray starts."""
    Total(aggregates=checking or {}).columns(frame._plan.columns())
    if workers is None and address is None and frame._plan.source().size() < SMALL_INPUT_BYTES:
        workers = 0
    with _progress():
        mr.init(address, workers=workers)
        yield
    if show_report:
        print(mr.last_report(), file=sys.stderr)


def summarise(
    frame: mr.Frame,
    keys: Sequence[str],
    aggregates: Mapping[str, mr.Monoid],
    workers: int | None,
    address: str | None,
    show_report: bool,
) -> pa.Table:
    """A row for each key, sorted; or one row, if there are no keys."""
    if not keys:
        with running(frame, workers, address, show_report, checking=aggregates):
            results = frame.reduce(**aggregates)
        return pa.table({name: columns.from_python([value]) for name, value in results.items()})
    # A key may well be called "count".
    grouped = frame.reduce_by_key(keys, **{n + "_" * (n in keys): a for n, a in aggregates.items()})
    with running(grouped, workers, address, show_report):
        return grouped.to_arrow().sort_by([(key, "ascending") for key in keys])


@contextmanager
def _progress() -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from rich import progress as rich
    from rich.console import Console

    parts = (rich.SpinnerColumn(), "{task.description}", rich.BarColumn(), rich.TimeElapsedColumn())
    display = rich.Progress(*parts, console=Console(stderr=True), transient=True)
    task = display.add_task("starting", total=None)

    def show(stage: str, ended: int, calls: int) -> None:
        display.update(task, description=f"{stage} {ended}/{calls}", completed=ended, total=calls)

    token, timer = report.progress.set(show), threading.Timer(QUIET_SECONDS, display.start)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        if display.live.is_started:
            display.stop()
        report.progress.reset(token)
