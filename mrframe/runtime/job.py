"""Run a plan, stage by stage. The driver moves references to rows, never the rows.

Which rows each call gets, and the order in which its output is merged, follow from the input and
the settings before anything is scheduled. So timing and retries cannot change a result.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count

import pyarrow as pa

from mrframe.dataflow import MAX_REDUCERS, Batch, Needs, SourceRevision
from mrframe.errors import UsageError
from mrframe.mapreduce.plan import Plan, Repartition, Scan, Shuffle
from mrframe.mapreduce.stages import Stage, stages
from mrframe.runtime import report, session
from mrframe.runtime.blocks import Block, slice_calls
from mrframe.runtime.calls import Reduce, Splits, Work
from mrframe.runtime.executor import Call, Result, disagreements
from mrframe.runtime.scan import scan_calls

# Shares of a worker's memory limit. Larger calls combine better, but what they read may expand.
CALL_INPUT_SHARE = 1 / 8
COMBINER_SHARE = 1 / 4
TRIVIAL_BYTES = 1 << 16  # are aggregated sooner than they could be shuffled

Inputs = Callable[[Needs], Sequence[Call]]  # a stage's calls, given the columns that it needs


def collect(plan: Plan) -> list[Batch]:
    job = Job(plan)
    return job.fetch(job.run())


class Job:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._source = plan, plan.source()
        self._source.refresh()
        self._stages = stages(plan)  # what is wrong with the plan is said before any worker starts
        types = plan.columns()
        # A user's function would have hidden the types, and may take any time over a few rows.
        compiled = (
            types is not None
            and None not in types.values()
            and all(s.plan.columns() for s in self._stages)
        )
        self._trivial = compiled and self._source.size() < TRIVIAL_BYTES
        self.executor = session.executor()
        memory, workers = session.settings().memory_limit, self.executor.workers
        waves = math.ceil(self._source.size() / (workers * memory * CALL_INPUT_SHARE))
        self._width, self._budget = workers * max(waves, 1), int(memory * COMBINER_SHARE)
        self._reports: list[report.StageReport] = []

    def run(self) -> list[Block]:
        started = time.perf_counter()
        blocks = self._run_stages(self._stages, self._read)
        report.finish(self._reports, time.perf_counter() - started)
        return blocks

    def fetch(self, blocks: Sequence[Block]) -> list[Batch]:
        fetched = self.executor.fetch([block.handle for block in blocks])
        return [batch for batches in fetched for batch in batches]

    def _read(self, needs: Needs) -> list[Call]:
        source, schema = self._source, None
        parts = source.partitions or (
            1 if self._trivial else min(self._width, source.useful_parts()) or 1
        )
        if (columns := source.columns()) is not None:
            schema = pa.schema([c for c in columns.items() if needs is None or c[0] in needs])
        return [Call(Splits(splits, schema)) for splits in source.divide(parts, needs)]

    def _run_stages(self, remaining: Sequence[Stage], inputs: Inputs) -> list[Block]:
        stage, *rest = remaining
        if stage.exchange is not None and (survey := stage.exchange.survey()) is not None:
            first_pass = [replace(stage, exchange=survey), Stage(Plan(Shuffle(stage.plan, survey)))]
            ((findings,),) = self.fetch(self._run_stages(first_pass, inputs))
            stage = replace(stage, exchange=stage.exchange.informed(findings))
        work, results = self._run_stage(stage, rest[0] if rest else None, inputs)
        if work.exchange is not None and work.then is None:
            calls = [
                Call(Reduce(work.exchange, index), [result.outputs[index] for result in results])
                for index in range(work.partitions)
            ]
            return self._run_stages(rest, lambda _: calls)
        blocks = [Block(r.outputs[0], r.outcome.records, r.outcome.schemas) for r in results]
        if not (rest := rest if work.then is None else rest[1:]):
            return blocks
        origin = rest[0].plan.origin
        if isinstance(origin, Repartition):
            calls = slice_calls(blocks, origin.partitions)
        else:
            assert isinstance(origin, Scan)
            calls = scan_calls(origin.running, blocks, self._width, self._run_calls)
        return self._run_stages(rest, lambda _: calls)

    def _run_calls(self, name: str, work: Work, calls: Sequence[Call]) -> list[Result]:
        started = time.perf_counter()
        results = self._attempt(name, work, calls, patient=False)
        self._reports.append(report.of_stage(name, work, results, 0, time.perf_counter() - started))
        return results

    def _run_stage(
        self, stage: Stage, following: Stage | None, inputs: Inputs
    ) -> tuple[Work, list[Result]]:
        started, repeated = time.perf_counter(), 0
        while True:
            mapper, needs = stage.narrowed()
            calls, work = inputs(needs), Work(mapper)
            if (exchange := stage.exchange) is not None:
                assert following is not None
                partitions = exchange.partitions or min(self._width, MAX_REDUCERS)
                work = Work(mapper, exchange, partitions, self._budget)
                if len(calls) == 1 and exchange.partitions in (None, 1) and not following.exchange:
                    work = replace(work, partitions=1, then=following.narrowed()[0])
            name = stage.name + " and reduce" * (work.then is not None)
            results = self._attempt(name, work, calls, patient=stage.name == "map")
            if (revised := self._revised(stage, results)) is None:
                break
            stage, repeated = revised, repeated + len(results)
        seconds = time.perf_counter() - started
        self._reports.append(report.of_stage(name, work, results, repeated, seconds))
        return work, results

    def _attempt(self, name: str, work: Work, calls: Sequence[Call], patient: bool) -> list[Result]:
        show, ended = report.progress.get(), count(1)
        show(name, 0, len(calls))
        return self.executor.run(
            work,
            calls,
            patient=patient and self._source.provisional,
            on_result=lambda: show(name, next(ended), len(calls)),
        )

    def _revised(self, stage: Stage, results: Sequence[Result]) -> Stage | None:
        """The stage to run instead, if the data was not as it assumed."""
        revision = results[-1].outcome.revision
        if isinstance(revision, SourceRevision):
            reason = self._source.revise(revision.finding)
            try:
                self._plan.columns()
            except UsageError as error:
                raise UsageError(f"{error}: {reason}") from None
            return stage
        if (findings := disagreements(results)) is None:
            return None
        assert stage.exchange is not None
        return replace(stage, exchange=stage.exchange.revised(findings))
