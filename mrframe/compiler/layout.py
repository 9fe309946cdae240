"""Records in memory. Each is a word for its tag, which says what shape it has, and then its own."""

from collections.abc import Iterable
from typing import Any

from mrframe.compiler.intrinsics import bail, read, stored_shape, word, write
from mrframe.compiler.table import intrinsic, static
from mrframe.compiler.translator import Translator
from mrframe.compiler.values import WORD, NotCompilable, Shape, Value, words_in

OBJECT = 0  # the tag of a record that is a Python object; the next word is its index in a list
VACANT = 1  # the tag of a place that has no record yet
FIRST_TAG = 2
MAX_SHAPES = 24


class RecordLayout:
    """The shapes of some records, in the order of their tags. Translating a store may add one."""

    def __init__(self, shapes: Iterable[Shape] = ()) -> None:
        self.shapes = list(shapes)

    def tag(self, shape: Shape) -> int:
        if shape not in self.shapes:
            if len(self.shapes) == MAX_SHAPES:
                raise NotCompilable("its results have too many combinations of types")
            self.shapes.append(shape)
        return FIRST_TAG + self.shapes.index(shape)


def width_for(shapes: Iterable[Shape]) -> int:
    """The words that a record takes."""
    return 1 + max(1, 0, *map(words_in, shapes))


@intrinsic
def _tag_for(t: Translator, layout: RecordLayout, record: Value) -> int:
    return layout.tag(stored_shape(t, record))


_tags = static(lambda layout: tuple(range(FIRST_TAG, FIRST_TAG + len(layout.shapes))))
_shape = static(lambda layout, tag: layout.shapes[tag - FIRST_TAG])


def load_record(layout: RecordLayout, address: int) -> Any:
    for tag in _tags(layout):
        if word(address) == tag:
            return read(_shape(layout, tag), address + WORD)
    return bail()


def store_record(layout: RecordLayout, address: int, record: Any) -> None:
    write(address, (_tag_for(layout, record), record))
