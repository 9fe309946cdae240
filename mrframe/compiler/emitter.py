"""Build one LLVM function as text. It takes an array of named 64-bit registers, and no more."""

import re
import struct
from collections import Counter
from dataclasses import dataclass, field

from mrframe.compiler.values import Bailout, Scalar, Value, is_scalar, scalar_kind

BLOCK = 32  # bytes that one vector instruction reads; so many may be read past any text's end
TYPES: dict[type, tuple[str, ...]] = {
    int: ("i64",),
    float: ("double",),
    bool: ("i1",),
    str: ("i64", "i64"),
}
_NAME = re.compile(r"%v\d+")


@dataclass(eq=False)
class BasicBlock:
    """A basic block. Each of its phis has a type, and an operand for each block that leads here."""

    label: str
    lines: list[str] = field(default_factory=list)
    phis: dict[str, tuple[str, list[str]]] = field(default_factory=dict)


class Emitter:
    """Appends instructions to its current `block`."""

    def __init__(self) -> None:
        self._blocks: list[BasicBlock] = []
        self._texts: dict[str, str] = {}
        self._declarations: dict[str, str] = {}
        self.registers: dict[str, int] = {}
        self.size = 0  # the values so far
        self.start, self.bailout, self.exit = (self.new_block() for _ in range(3))
        self.block = self.start

    def new_block(self) -> BasicBlock:
        self._blocks.append(BasicBlock(f"%b{len(self._blocks)}"))
        return self._blocks[-1]

    def do(self, instruction: str) -> None:
        self.block.lines.append(instruction)

    def value(self, instruction: str) -> str:
        """Emit an instruction, and return the name of its result."""
        self.do(f"{(name := self._new_name())} = {instruction}")
        return name

    def scalar(self, kind: type, instruction: str) -> Scalar:
        return Scalar(kind, (self.value(instruction),))

    def call(self, result: str, name: str, *arguments: str) -> str:
        """The instruction that calls a function. Each argument is a type and an operand."""
        types = ", ".join(argument.split()[0] for argument in arguments)
        self._declarations[name] = f"declare {result} @{name}({types})"
        return f"call {result} @{name}({', '.join(arguments)})"

    def jump(self, target: BasicBlock) -> None:
        self.do(f"br label {target.label}")

    def branch(self, condition: str, then: BasicBlock, otherwise: BasicBlock) -> None:
        rare = ", !prof !0" * (otherwise is self.bailout)
        self.do(f"br i1 {condition}, label {then.label}, label {otherwise.label}{rare}")

    def require(self, condition: str) -> None:
        """Bail out unless the condition holds."""
        self.branch(condition, block := self.new_block(), self.bailout)
        self.block = block

    def phi(self, block: BasicBlock, kind: type) -> Scalar:
        phis = {self._new_name(): (type_, list[str]()) for type_ in TYPES[kind]}
        block.phis |= phis
        return Scalar(kind, tuple(phis))

    def feed(self, block: BasicBlock, phi: Scalar, value: Value) -> None:
        """Give a phi of that block its value for the current one."""
        for name, operand in zip(phi.operands, self.operands(value), strict=True):
            block.phis[name][1].append(f"[{operand}, {self.block.label}]")

    def operands(self, value: Value) -> tuple[str, ...]:
        if type(value) is Scalar:
            return value.operands
        if not is_scalar(value):
            raise Bailout
        if type(value) is str:
            name = self._texts.setdefault(value, f"@text{len(self._texts)}")
            return f"ptrtoint (ptr {name} to i64)", str(len(value.encode()))
        return (f"0x{struct.pack('>d', value).hex()}" if type(value) is float else str(int(value)),)

    def operand(self, value: Value) -> str:
        return self.operands(value)[0]

    def integer(self, value: Value) -> str:
        """The operand of an int, or of a bool as an int."""
        if scalar_kind(value) is bool and type(value) is Scalar:
            return self.value(f"zext i1 {value.operands[0]} to i64")
        return self.operand(value)

    def pointer(self, address: Value) -> str:
        return self.value(f"inttoptr i64 {self.integer(address)} to ptr")

    def register(self, name: str) -> str:
        """The pointer to a register's copy, which LLVM keeps in one of the processor's."""
        return f"%r{self.registers.setdefault(name, len(self.registers))}"

    def used(self) -> set[str]:
        """The values that the function's effects depend on."""
        uses, pending = dict[str, list[str]](), list[str]()
        for line in self._lines():
            if line.startswith("%v"):
                name, *uses[line.split()[0]] = _NAME.findall(line)
            else:
                pending += _NAME.findall(line)
        found = set[str]()
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += uses[name]
        return found

    def module(self) -> str:
        """The module, whose one function is named `run`."""
        entry, leaving = [], []
        for n in self.registers.values():
            entry += [f"%r{n} = alloca i64", f"%p{n} = getelementptr i64, ptr %registers, i64 {n}"]
            entry += [f"%in{n} = load i64, ptr %p{n}", f"store i64 %in{n}, ptr %r{n}"]
        stores = Counter(line.split()[-1] for line in self._lines() if line.startswith("store"))
        for n in self.registers.values():
            if stores[f"%r{n}"]:
                leaving += [f"%out{n} = load i64, ptr %r{n}", f"store i64 %out{n}, ptr %p{n}"]
        self.exit.lines = [*leaving, "ret void"]
        texts = [_global(name, text.encode() + bytes(BLOCK)) for text, name in self._texts.items()]
        body = [*entry, f"br label {self.start.label}", *self._lines()]
        function = ["define void @run(ptr noalias %registers) nounwind {", *body, "}"]
        weights = '!0 = !{!"branch_weights", i32 10000, i32 1}'
        return "\n".join([*texts, *self._declarations.values(), *function, weights])

    def _lines(self) -> list[str]:
        lines = []
        for block in self._blocks:
            lines.append(f"{block.label[1:]}:")
            lines += [f"{name} = phi {t} {', '.join(fed)}" for name, (t, fed) in block.phis.items()]
            lines += block.lines
        return lines

    def _new_name(self) -> str:
        self.size += 1
        return f"%v{self.size}"


def _global(name: str, data: bytes) -> str:
    escaped = "".join(f"\\{byte:02x}" for byte in data)
    return f'{name} = private constant [{len(data)} x i8] c"{escaped}"'
