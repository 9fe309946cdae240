"""What applies to a value of any type: its truth, its type, and its identity."""

import operator
import re
from collections.abc import Sized
from types import NoneType
from typing import Any

from mrframe.compiler.intrinsics import known
from mrframe.compiler.library.arithmetic import Number
from mrframe.compiler.table import TABLE, implements, intrinsic
from mrframe.compiler.translator import Translator
from mrframe.compiler.values import NotCompilable, Opaque, Scalar, Value

_FAMILIES = int | float, str, tuple, list, dict, NoneType  # values of two are never equal

# Only calls of these on constants are compiled, by making them while translating.
for _function in re.compile, re.escape, str.maketrans, frozenset, set, dict, operator.itemgetter:
    TABLE[_function] = []

implements(type, object)(intrinsic(Translator.kind))
implements(operator.not_, object)(lambda x: bool(x) ^ True)
implements(operator.itemgetter.__call__, tuple)(
    lambda keys, x: x[keys[0]] if len(keys) == 1 else tuple(x[key] for key in keys)
)

_is_subclass = intrinsic(lambda _, kind, classes: issubclass(kind, classes))
implements(isinstance, object)(lambda x, c, /: _is_subclass(type(x), known(c, "isinstance's type")))


implements(bool, bool)(intrinsic(lambda _, x: x))


@implements(bool, object)
def _truth(x: Any, /) -> bool:
    if isinstance(x, Number):
        return x != 0
    if type(x) is str:
        return x != ""
    return len(x) != 0 if isinstance(x, Sized) else True


@implements(operator.is_, object, object)
@intrinsic
def _is(t: Translator, a: Value, b: Value) -> Scalar | bool:
    forms = t.form(a), t.form(b)
    if forms == (bool, bool):
        return t.emitter.scalar(bool, f"icmp eq i1 {t.emitter.operand(a)}, {t.emitter.operand(b)}")
    if Opaque in forms and (NoneType in forms or object in forms):  # such as a sentinel
        return False
    if t.kind(a) is t.kind(b):
        raise NotCompilable(f"it compares two {t.kind(a).__name__}s by identity")
    return False


@intrinsic
def _equal_by_kind(t: Translator, a: Value, b: Value) -> bool:
    kinds = t.kind(a), t.kind(b)
    if NoneType in kinds or sum(any(issubclass(k, f) for k in kinds) for f in _FAMILIES) == 2:
        return False
    raise NotCompilable(f"it compares a {kinds[0].__name__} with a {kinds[1].__name__}")


implements(operator.eq, object, object, last=True)(_equal_by_kind)
implements(operator.ne, object, object, last=True)(lambda a, b: not operator.eq(a, b))
implements(operator.iadd, object, object, last=True)(lambda a, b: operator.add(a, b))
