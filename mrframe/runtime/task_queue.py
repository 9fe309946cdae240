"""Which waiting task an idle worker takes. That affects where rows travel, never what they are."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable

LOCAL_SHARE = 0.75  # of a task's input, for its node to be worth waiting for
MIN_LOCAL_BYTES = 1 << 16
WAIT_SECONDS = 0.5  # a node idles this long before it takes tasks whose input is on another


def home(inputs: Iterable[tuple[str | None, int]]) -> str | None:
    """The node that holds nearly all of these (node, bytes), if one does."""
    held = Counter[str | None]()
    for node, size in inputs:
        held[node] += size
    for node, size in held.most_common(1):
        if size >= max(MIN_LOCAL_BYTES, LOCAL_SHARE * held.total()):
            return node
    return None


class TaskQueue:
    """Waiting tasks. A node takes its own, then a new group whole, then the last of another's."""

    def __init__(self) -> None:
        self._free: deque[tuple[int | None, list[int]]] = deque()
        self._claimed: defaultdict[str, deque[int]] = defaultdict(deque)  # the rest of its groups
        self._local: defaultdict[str, deque[int]] = defaultdict(deque)  # whose input it holds
        self._idle_since: dict[str, float] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, number: int, group: int | None = None, node: str | None = None) -> None:
        self._count += 1
        if node is not None:
            self._local[node].append(number)
        elif group is not None and self._free and self._free[-1][0] == group:
            self._free[-1][1].append(number)
        else:
            self._free.append((group, [number]))

    def keep(self, wanted: Callable[[int], bool]) -> None:
        groups = ((group, list(filter(wanted, numbers))) for group, numbers in self._free)
        self._free = deque((group, numbers) for group, numbers in groups if numbers)
        for queues in (self._claimed, self._local):
            queues.update({node: deque(filter(wanted, queue)) for node, queue in queues.items()})
        queued = sum(map(len, (*self._claimed.values(), *self._local.values())))
        self._count = queued + sum(len(numbers) for _, numbers in self._free)

    def offers(self, node: str, now: float) -> bool:
        if self._free or self._local[node] or any(self._claimed.values()):
            return True
        return bool(self) and now - self._idle_since.setdefault(node, now) >= WAIT_SECONDS

    def take(self, node: str) -> int:
        """For a node that it `offers` one."""
        self._count -= 1
        if not (self._local[node] or self._claimed[node]) and self._free:
            self._claimed[node].extend(self._free.popleft()[1])
        if own := self._local[node] or self._claimed[node]:
            self._idle_since.pop(node, None)
            return own.popleft()
        queues = self._claimed if any(self._claimed.values()) else self._local
        return max(queues.values(), key=len).pop()
