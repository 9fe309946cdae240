"""A plan as stages: runs of steps that one call carries out without waiting for any other."""

from collections.abc import Iterator
from dataclasses import dataclass

from mrframe.dataflow import Needs
from mrframe.mapreduce.plan import Exchange, Mapper, Plan, Repartition, Scan, Shuffle


@dataclass(frozen=True)
class Stage:
    plan: Plan  # its origin is the input, and its steps are the stage's own
    exchange: Exchange | None = None  # where the output goes; with none it is kept, as blocks
    wanted: Needs = None  # of the blocks

    def narrowed(self) -> tuple[Mapper, Needs]:
        return self.plan.narrowed(self.wanted if self.exchange is None else self.exchange.needs())

    @property
    def name(self) -> str:
        match self.plan.origin:
            case Shuffle():
                return "reduce"
            case Repartition():
                return "repartition"
            case Scan():
                return "scan"
        return "map"


def stages(plan: Plan) -> list[Stage]:
    found = [Stage(plan)]
    while isinstance(origin := found[0].plan.origin, Shuffle | Repartition | Scan):
        if isinstance(origin, Shuffle):
            found.insert(0, Stage(origin.parent, origin.exchange))
        else:
            needs = found[0].narrowed()[1]
            wanted = origin.running.needs_for(needs) if isinstance(origin, Scan) else needs
            found.insert(0, Stage(origin.parent, wanted=wanted))
    return found


def explain(plan: Plan) -> str:
    lines = []
    for number, stage in enumerate(stages(plan), 1):
        lines += [f"stage {number}: {stage.name}", *(f"  {line}" for line in _describe(stage))]
    return "\n".join(lines)


def _describe(stage: Stage) -> Iterator[str]:
    origin, (mapper, needs) = stage.plan.origin, stage.narrowed()
    match origin:
        case Shuffle():
            yield "reduce the shards of each partition"
        case Repartition(_, partitions):
            yield f"deal the rows out to {partitions} partitions, in order"
        case Scan(parent, running):
            yield f"{running}: reduce each block, scan the totals, rescan from the carry"
            yield from (f"  {line}" for line in running.details(parent.columns()))
        case _:
            yield str(origin)
            if needs is not None:
                yield f"  columns: {', '.join(needs) or 'none'}"
    yield from map(str, mapper.steps)
    if (exchange := stage.exchange) is not None:
        into = f", into {exchange.partitions}" if exchange.partitions not in (None, 1) else ""
        yield f"shuffle for {exchange}{into}"
        yield from (f"  {line}" for line in exchange.details(stage.plan.columns()))
        if exchange.survey() is not None:
            yield "  after a first pass to find the range"
