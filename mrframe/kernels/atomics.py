"""Words that processes share, given by address.

Every access is sequentially consistent, which LLVM turns into the right instructions for each
processor. So whatever a process wrote before it stored a word is seen by one that then loads that
word, on ARM as on x86.
"""

from typing import Any

from numba import types

from mrframe.kernels.intrinsics import I64, intrinsic
from mrframe.kernels.jit import kernel

WORD = 8


@intrinsic
def _load(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(builder.inttoptr(values[0], I64.as_pointer()), "seq_cst", WORD)

    return types.int64(types.int64), generate


@intrinsic
def _store(_: Any, address: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = builder.inttoptr(values[0], I64.as_pointer())
        builder.store_atomic(values[1], pointer, "seq_cst", WORD)

    return types.void(types.int64, types.int64), generate


@kernel
def find(words: int, count: int, value: int, tries: int) -> int:
    """Which of `count` words holds `value`, or -1 if none does in `tries` looks."""
    for _ in range(tries):
        for index in range(count):
            if _load(words + WORD * index) == value:
                return index
    return -1


@kernel
def post(word: int, value: int, bell: int) -> bool:
    """Store `value`, then say whether `bell` holds it too.

    A waiter posts the value it wants to its bell, looks once more, and only then sleeps. Either it
    sees this store or this sees its bell, so no wake-up is lost.
    """
    _store(word, value)
    return _load(bell) == value  # type: ignore[no-any-return]
