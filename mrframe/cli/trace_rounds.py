"""`mrframe trace tree` and `trace scan`: run a schedule on some values, and show each round."""

import enum
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mrframe.algebra import schedules
from mrframe.cli.parsing import Command
from mrframe.errors import UsageError

if TYPE_CHECKING:
    from mrframe.kernels.arrays.host_operands import HostOperands

app = typer.Typer()

MOST_VALUES = 1024  # up to here, this one tree is all that `mr.arrays.reduce` runs


class Op(enum.StrEnum):
    """The values of `--op`."""

    SUM = "sum"
    PROD = "prod"
    MIN = "min"
    MAX = "max"
    CONCAT = "concat"


Method = enum.StrEnum("Method", {name: name.replace("_", "-") for name in schedules.SCANS})  # type: ignore[misc]
Values = Annotated[
    list[str], typer.Argument(metavar="VALUE...", help="Numbers; any text for concat.")
]
OpOption = Annotated[Op, typer.Option(help="Only concat is not commutative.")]
_NEGATIVE_NUMBERS = {"ignore_unknown_options": True}


@app.command(context_settings=_NEGATIVE_NUMBERS, cls=Command)
def tree(values: Values, op: OpOption = Op.SUM) -> None:
    """Reduce values by the tree that mr.arrays.reduce uses.

    \b
    Examples:
      mrframe trace tree 3 1 4 1 5 9 2 6
      mrframe trace tree a b c d e --op concat
    """
    operands = _operands(values, op)
    rounds = schedules.tree(len(values), commutative=operands.monoid.commutative)
    _show(operands, len(values), rounds, shrinking=True)


@app.command(context_settings=_NEGATIVE_NUMBERS, cls=Command)
def scan(
    values: Values,
    op: OpOption = Op.SUM,
    method: Annotated[Method, typer.Option(help="The schedule.")] = Method.blelloch,  # type: ignore[attr-defined]
    exclusive: Annotated[
        bool, typer.Option("--exclusive", help="Leave each value's own out.")
    ] = False,
) -> None:
    """Scan values by one of the classic parallel schedules.

    \b
    Examples:
      mrframe trace scan 3 1 4 1 5 9 2 6
      mrframe trace scan a b c d --op concat --method hillis-steele
    """
    from mrframe.kernels.arrays.array_methods import scan_by_schedule

    operands, schedule = _operands(values, op), schedules.SCANS[method.name](len(values))
    _show(operands, schedule.slots, schedule.rounds, shrinking=False)
    _print("result", scan_by_schedule(operands, 1, len(values), method.name, exclusive))


def _operands(values: Sequence[str], op: Op) -> "HostOperands":
    import operator

    from mrframe.algebra.monoid import Monoid
    from mrframe.kernels.arrays.host_operands import HostOperands

    if len(values) > MOST_VALUES:
        raise UsageError(f"a trace takes at most {MOST_VALUES} values")
    if op is Op.CONCAT:
        return HostOperands(values, Monoid("", operator.add))
    for kind in (int, float):
        try:
            return HostOperands(list(map(kind, values)), op.value)
        except ValueError as error:
            reason = error
    raise UsageError(f"--op {op} takes numbers: {reason}")


def _show(
    operands: "HostOperands", size: int, rounds: Iterable[schedules.Round], *, shrinking: bool
) -> None:
    from mrframe.kernels.folding.trees import run_rounds

    kernel, (count,) = operands.kernel, operands.shape
    slots, work, span = kernel.empty(size), 0, 0
    slots[:count] = kernel.lift(operands.columns)
    _print("input", operands.results(slots[:count]))
    for round_ in run_rounds(kernel, slots, rounds):
        work, span = work + len(round_.out), span + bool(round_.out)
        size = (size + 1) // 2 if shrinking else size
        _print(f"round {span}" if round_.out else "swap", operands.results(slots[:size]))
    print(f"work: {work} combines; span: {span} rounds, against {count - 1} serial steps")


def _print(label: str, values: Any) -> None:
    print(f"{label + ':':<10}" + " ".join(str(value) or '""' for value in values.tolist()))
