"""Python's built-ins for compiled code, as entries of the table.

Their functions are never called: the translator inlines them, like the user's own. So they keep to
the same subset of Python, with the `intrinsics` besides. One thing differs. Here an operator on two
ints is the processor's own, which wraps; `operator.add` and its kin are Python's.
"""

from mrframe.compiler.library import (
    arithmetic,
    counters,
    dicts,
    formatting,
    iteration,
    lookups,
    mathematics,
    objects,
    parsing,
    regex,
    sequences,
    text,
    text_methods,
)

__all__ = [
    "arithmetic",
    "counters",
    "dicts",
    "formatting",
    "iteration",
    "lookups",
    "mathematics",
    "objects",
    "parsing",
    "regex",
    "sequences",
    "text",
    "text_methods",
]
