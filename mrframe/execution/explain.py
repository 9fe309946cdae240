"""`explain`: the planner's stages in words. Where it would be told sizes, it is told estimates."""

import textwrap
from typing import Any

from mrframe.dataflow import ROW_BYTES
from mrframe.execution.handles import LocalHandle
from mrframe.execution.outputs import Materialize
from mrframe.execution.planner import Planner
from mrframe.execution.stage import Choice, Fetch, PlanningContext, Stage, StageResult
from mrframe.execution.task import TaskResult
from mrframe.plan.node import Plan


def explain(plan: Plan, context: PlanningContext) -> str:
    planning = Planner(plan, context).collect()
    result: Any = None
    lines, number = list[str](), 0
    while True:
        try:
            stage = planning.send(result)
        except StopIteration as end:
            return "\n".join(lines if number else end.value.lines)
        if isinstance(stage, Fetch):
            result = []
            continue
        if isinstance(stage, Choice):
            lines.append(f"waits for a size: {stage.question}")
            continue
        assert isinstance(stage, Stage)
        result = StageResult(number := number + 1, _estimates(stage, context))
        tasks = f"{len(stage.tasks):,} task{'s' * (len(stage.tasks) > 1)}"
        lines.append(f"stage {number}: {stage.name} ({'about ' * stage.measured}{tasks})")
        lines += [textwrap.indent(line, "  ") for line in stage.lines]


def _estimates(stage: Stage, context: PlanningContext) -> list[TaskResult]:
    """Each task writes as much as it reads, spread evenly, and no partition is too large."""
    size, results = stage.size // len(stage.tasks), []
    for task in stage.tasks:
        each = size // task.output.count
        if not isinstance(task.output, Materialize):
            each = min(each, context.task_bytes // len(stage.tasks))
        rows, outputs = size // ROW_BYTES + 1, [LocalHandle([], each)] * task.output.count
        results.append(TaskResult(rows=rows, records=rows, outputs=outputs))
    return results
