"""A plan in words, as stages: runs of steps that a call carries out without waiting for another."""

from dataclasses import dataclass

from mrframe.dataflow import OTHERS, Projection
from mrframe.mapreduce import clustering
from mrframe.mapreduce.clustering import Clustering
from mrframe.mapreduce.plan import (
    Cached,
    Join,
    Limit,
    Origin,
    Plan,
    Repartition,
    Sampled,
    Scan,
    Shuffle,
    Sort,
    Union,
)


@dataclass
class _Stage:
    name: str
    lines: list[str]
    clustering: Clustering | None = None


def explain(plan: Plan) -> str:
    stages = _Stages(plan.reused())
    stages.close(plan, None)
    lines = []
    for number, stage in enumerate(stages.closed, 1):
        lines += [f"stage {number}: {stage.name}", *(f"  {line}" for line in stage.lines)]
    return "\n".join(lines)


class _Stages:
    def __init__(self, reused: set[int]) -> None:
        self.closed: list[_Stage] = []
        self._reused = dict.fromkeys(reused, 0)  # the number of the stage that keeps each

    def close(self, plan: Plan, wanted: Projection) -> int:
        """The number of the plan's last stage."""
        self.closed.append(self._open(plan, wanted))
        return len(self.closed)

    def _open(self, plan: Plan, wanted: Projection) -> _Stage:
        mapper, needs = plan.narrowed(wanted)
        if (origin := id(plan.origin)) not in self._reused:
            stage = self._begin(plan.origin, needs)
        else:
            if not self._reused[origin]:
                self.closed.append(self._begin(plan.origin, None))
                self._reused[origin] = len(self.closed)
            number = self._reused[origin]
            stage = _Stage(
                "map", [f"the rows of stage {number}"], self.closed[number - 1].clustering
            )
        stage.lines += map(str, mapper.steps)
        stage.clustering = clustering.after(mapper.steps, stage.clustering)
        return stage

    def _begin(self, origin: Origin, needs: Projection) -> _Stage:
        match origin:
            case Shuffle():
                return self._shuffle(origin, needs)
            case Repartition(parent, partitions):
                self.close(parent, needs)
                line = f"deal the rows out to {partitions} partitions, in order"
                return _Stage("repartition", [line])
            case Scan(parent, running):
                self.close(parent, running.needs_for(needs))
                line = f"{running}: reduce each block, scan the totals, rescan from the carry"
                return _Stage(
                    "scan", [line, *(f"  {d}" for d in running.details(parent.columns()))]
                )
            case Sort(parent, ordering):
                self.close(parent, ordering.narrowed(None, needs)[1])
                return _Stage("sort", [f"{ordering}: sample, deal out by range, sort each range"])
            case Limit(parent, rows):
                self.close(parent, needs)
                return _Stage("limit", [f"the first {rows:,} rows, reading no more than it must"])
            case Sampled(parent, draw):
                stage = self._open(parent, needs)
                stage.lines.append(f"{draw}, once each call's rows have been counted")
                return stage
            case Join(parents, joiner):
                _, each = joiner.narrowed(parents[0].columns(), parents[1].columns(), needs)
                left, right = map(self.close, parents, each)
                how = "in place if they are partitioned alike, else by broadcast if one is small"
                return _Stage("join", [f"{joiner}, of stages {left} and {right}", f"  {how}"])
            case Union(parents):
                numbers = ", ".join(str(self.close(parent, needs)) for parent in parents)
                return _Stage("union", [f"the rows of stages {numbers}"])
        read = (
            [] if needs is None or OTHERS in needs else [f"  columns: {', '.join(needs) or 'none'}"]
        )
        known = origin.clustering if isinstance(origin, Cached) else None
        return _Stage("map", [str(origin), *read], known)

    def _shuffle(self, origin: Shuffle, needs: Projection) -> _Stage:
        exchange = origin.exchange
        stage = self._open(origin.parent, exchange.needs_for(needs))
        details = [f"  {line}" for line in exchange.details(origin.parent.columns())]
        details += ["  after a first pass to find the range"] * (exchange.survey() is not None)
        if (known := stage.clustering) and known.serves(exchange) and not exchange.partitions:
            stage.lines += [f"{exchange}: in place, as the rows are {known}", *details]
            stage.clustering = exchange.clustering(None) and known
            return stage
        into = f", into {exchange.partitions}" if exchange.partitions not in (None, 1) else ""
        stage.lines += [f"shuffle for {exchange}{into}", *details]
        self.closed.append(stage)
        return _Stage("reduce", ["reduce the shards of each partition"], exchange.clustering(None))
