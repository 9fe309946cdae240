"""Walk nested tuples, the shape of a compiled state or result. What is no tuple is a *leaf*."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

Path = tuple[int, ...]  # the indices that lead to a leaf


def like(model: tuple[Any, ...], items: Iterable[Any]) -> tuple[Any, ...]:
    """A tuple of the model's class."""
    return tuple.__new__(type(model), items)


def leaves(nest: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(nest, tuple):
        for i, item in enumerate(nest):
            yield from leaves(item, (*path, i))
    else:
        yield path, nest


def map_leaves(change: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, tuple):
        return like(nest, [map_leaves(change, item) for item in nest])
    return change(nest)
