"""Run a job's stages, within its settings, until each one's assumptions hold."""

import math
import time
from collections.abc import Callable, Sequence
from itertools import chain, count

from mrframe.dataflow import MAX_REDUCERS, Batch, SourceRevision
from mrframe.errors import UsageError
from mrframe.mapreduce.plan import Exchange, Plan
from mrframe.runtime import report, session
from mrframe.runtime.blocks import Block
from mrframe.runtime.calls import Call, Keep, Scatter
from mrframe.runtime.executor import Result, Terms
from mrframe.runtime.flow import Flow
from mrframe.runtime.handles import Shared
from mrframe.runtime.layout import Layout

# Shares of a worker's memory limit. Larger calls combine better, but what they read may expand.
CALL_INPUT_SHARE = 1 / 8
BUDGET_SHARE = 1 / 4  # for each of: the combiner, the outputs in hand, and a reducer's shards


class Runner:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._sources = plan, {id(source): source for source in plan.sources()}
        self.executor = session.executor()
        self.workers = self.executor.workers()
        memory = session.settings().memory_limit
        self.call_bytes, self.budget = int(memory * CALL_INPUT_SHARE), int(memory * BUDGET_SHARE)
        self.reports: list[report.StageReport] = []
        self.source_revisions = 0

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
        started, repeated = time.perf_counter(), 0
        while True:
            results = self._attempt(name, calls := make_calls(), terms)
            if not (self._revised_source(results[-1]) or revised(results)):
                break
            repeated += len(results)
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

    def _revised_source(self, last: Result) -> bool:
        if not isinstance(revision := last.outcome.revision, SourceRevision):
            return False
        assert last.outcome.source is not None
        reason = self._sources[last.outcome.source].revise(revision.finding)
        self.source_revisions += 1
        try:
            self._plan.columns()
        except UsageError as error:
            raise UsageError(f"{error}: {reason}") from None
        return True
