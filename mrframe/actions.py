"""Actions: run a plan on this process's workers, or say how it would run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mrframe.dataflow import Batch
from mrframe.errors import Error
from mrframe.execution import explain as explaining
from mrframe.execution.blocks import Block
from mrframe.execution.driver import Driver
from mrframe.execution.stage import PlanningContext
from mrframe.metrics import explain_not_skipped
from mrframe.options import Options
from mrframe.plan.keyed import Keyed
from mrframe.plan.node import Plan, changing
from mrframe.plan.nodes import sources
from mrframe.runtime import devices, session


def collect(plan: Plan, options: Options) -> list[Batch]:
    with _driver(plan, options) as driver:
        return driver.collect()


def store(plan: Plan, options: Options) -> Sequence[Block]:
    with _driver(plan, options) as driver:
        return driver.store()


def cache(plan: Plan, options: Options, lineage: bool) -> Plan:
    with _driver(plan, options) as driver:
        return driver.cache(lineage)


def explain(plan: Plan, options: Options) -> str:
    settings = session.settings()
    workers, on_ray = session.expected_workers(), settings.workers != 0
    context = PlanningContext(
        workers,
        settings.memory_limit,
        fetch_copies=on_ray,
        optimize=options.optimize,
        compile=options.compile,
        dry_run=True,
    )
    return explaining.explain(plan, context)


def types_are_certain(plan: Plan) -> bool:
    """Whether the plan's column types are final: no source can revise them as it reads."""
    _refresh(plan)
    return not any(source.provisional or source.open_ended for source in sources(plan))


def _refresh(plan: Plan) -> None:
    for source in sources(plan):
        with changing(source):
            source.refresh()


@contextmanager
def _driver(plan: Plan, options: Options) -> Iterator[Driver]:
    _refresh(plan)
    _ = plan.columns  # what is wrong with the plan is said before any worker starts
    if any(isinstance(node, Keyed) and node.device != "cpu" for node in plan.walk()):
        devices.require_cuda()
    try:
        yield Driver(
            plan,
            session.executor(),
            session.settings().memory_limit,
            options.optimize,
            options.compile,
        )
    except Error as error:
        if options.skips:
            explain_not_skipped(error)
        raise
