"""Run a job's stages, within its settings, until each one's assumptions hold."""

import math
import time
from collections.abc import Callable, Sequence
from itertools import chain, count

from mrframe.dataflow import MAX_REDUCERS, Batch, SourceMismatch
from mrframe.errors import UsageError
from mrframe.mapreduce.plan import Exchange, Plan
from mrframe.runtime import report, session
from mrframe.runtime.blocks import Block
from mrframe.runtime.calls import Call, Keep, Scatter
from mrframe.runtime.executor import Result, Terms
from mrframe.runtime.feeds import Outgrown
from mrframe.runtime.flow import Flow
from mrframe.runtime.handles import Shared
from mrframe.runtime.layout import Layout

# Shares of a worker's memory limit. Larger calls combine better, but what they read may expand.
CALL_INPUT_SHARE = 1 / 8
BUDGET_SHARE = 1 / 4  # for each of: the combiner, the outputs in hand, and a reducer's shards


class StartOver(Exception):
    """The stages that have run, or the way that this one was laid out, will not do."""


class Runner:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._sources = plan, {id(source): source for source in plan.sources()}
        self.executor = session.executor()
        self.workers = self.executor.workers()
        memory = session.settings().memory_limit
        self.call_bytes, self.budget = int(memory * CALL_INPUT_SHARE), int(memory * BUDGET_SHARE)
        self.reports: list[report.StageReport] = []
        self.in_place = True  # whether a call may reduce its own rows
        self._read: set[int] = set()  # the sources whose rows finished stages hold
        self._repeated = 0  # calls whose results were of no use

    def width(self, size: int) -> int:
        """The calls for that many bytes: whole waves, so that no worker idles through the last."""
        return self.workers * max(math.ceil(size / (self.workers * self.call_bytes)), 1)

    def partitions(self, size: int) -> int:
        return min(self.width(size), MAX_REDUCERS)

    def run(self, name: str, calls: Sequence[Call]) -> list[Result]:
        """A stage that assumes nothing."""
        return self._until_settled(name, lambda: calls, Terms())

    def keep(self, flow: Flow) -> Sequence[Block]:
        if flow.blocks is not None:
            return flow.blocks
        results = self._until_settled(
            flow.name,
            lambda: [Call(feed, Keep()) for feed in flow.feeds()],
            Terms(patient=flow.provisional),
        )
        return [Block(r.outputs[0], r.outcome.records, r.outcome.schemas) for r in results]

    def kept(self, flow: Flow) -> Flow:
        """The same rows, computed, so that their types and their size are known."""
        return flow if flow.blocks is not None else Flow.reading(self.keep(flow), flow.clustering)

    def fetch(self, blocks: Sequence[Block]) -> list[Batch]:
        return list(chain.from_iterable(self.executor.fetch([block.handle for block in blocks])))

    def scatter(
        self, flow: Flow, exchange: Exchange, layout: Layout
    ) -> tuple[Shared[Exchange], list[Result]]:
        """The exchange as it was in the end, and the map side's results."""
        shared = Shared(exchange)

        def calls() -> list[Call]:
            sink = Scatter(shared, layout.partitions, self.budget, layout.bundle)
            return [Call(feed, sink, n // layout.run) for n, feed in enumerate(flow.feeds())]

        def revised(results: Sequence[Result]) -> bool:
            nonlocal shared
            findings = [r.outcome.assumed for r in results if r.outcome.assumed is not None]
            if (revision := results[-1].outcome.revision) is not None:
                findings.append(revision.finding)
            elif all(finding == findings[0] for finding in findings):
                return False
            shared = Shared(shared.value.revised(findings))
            return True

        terms = Terms(device=exchange.device, patient=flow.provisional)
        results = self._until_settled(flow.name, calls, terms, revised)
        return shared, results

    def _until_settled(
        self,
        name: str,
        make_calls: Callable[[], Sequence[Call]],
        terms: Terms,
        revised: Callable[[Sequence[Result]], bool] = lambda _: False,
    ) -> list[Result]:
        started = time.perf_counter()
        while True:
            results = self._attempt(name, calls := make_calls(), terms)
            if not (self._revised_job(results) or revised(results)):
                break
            self._repeated += len(results)
        self._read.update(*(result.outcome.sources for result in results))
        repeated, self._repeated = self._repeated, 0
        shuffles, seconds = not isinstance(calls[0].sink, Keep), time.perf_counter() - started
        self.reports.append(report.of_stage(name, results, shuffles, repeated, seconds))
        return results

    def _attempt(self, name: str, calls: Sequence[Call], terms: Terms) -> list[Result]:
        show, ended = report.progress.get(), count(1)
        show(name, 0, len(calls))
        terms = Terms(
            self.budget, terms.device, terms.patient, lambda: show(name, next(ended), len(calls))
        )
        return self.executor.run(calls, terms)

    def _revised_job(self, results: Sequence[Result]) -> bool:
        """Act on a revision that is not the exchange's own."""
        outcome = results[-1].outcome
        if isinstance(outcome.revision, Outgrown):
            self.in_place = False
            self._start_over(len(results))
        if not isinstance(outcome.revision, SourceMismatch):
            return False
        reason = self._sources[source := outcome.sources[-1]].revise(outcome.revision.finding)
        try:
            self._plan.columns()
        except UsageError as error:
            raise UsageError(f"{error}: {reason}") from None
        if source in self._read:  # in the types that it had then
            self._start_over(len(results))
        return True

    def _start_over(self, calls: int) -> None:
        self._repeated += calls + sum(stage.calls + stage.retries for stage in self.reports)
        self.reports, self._read = [], set()
        raise StartOver
