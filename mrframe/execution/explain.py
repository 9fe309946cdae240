"""`explain`: the planner's stages in words. Where it would be told sizes, it is told estimates."""

import textwrap

from mrframe.execution.handles import LocalHandle
from mrframe.execution.outputs import Materialize
from mrframe.execution.planner import Planner
from mrframe.execution.stage import Choice, PlanningContext, Stage, StageResult
from mrframe.execution.task import TaskResult
from mrframe.plan.node import Plan

ROW_BYTES = 32  # a guess


def explain(plan: Plan, context: PlanningContext) -> str:
    planning, result = Planner(plan, context).collect(), None
    lines, number = list[str](), 0
    while True:
        try:
            stage = planning.send(result)
        except StopIteration as end:
            return "\n".join(lines if number else end.value.lines)
        if isinstance(stage, Choice):
            lines.append(f"waits for a size: {stage.question}")
            continue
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
