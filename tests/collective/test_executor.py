"""The executor, over buffers that it cannot read: the position that a GPU's would put it in."""

from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
import pytest

from mrframe.collective import cost
from mrframe.collective.executor import chunk_bounds, execute, make_plan
from tests.collective.ranks import rows, same


class Sealed:
    def __init__(self, hidden):
        self.hidden = hidden

    def __getitem__(self, where):
        assert isinstance(where, slice)
        return Sealed(self.hidden[where])

    def __setitem__(self, where, other):
        self.hidden[where] = other.hidden


class LateLink:
    """Reads what it sends as late as a link may: when it has to wait, or is flushed."""

    def __init__(self, outgoing, incoming, unsent):
        self.outgoing, self.incoming, self.unsent = outgoing, incoming, unsent

    def send(self, data):
        assert not self.unsent, "the last send was never flushed"
        self.unsent.append((self.outgoing, data))
        return True

    def flush(self):
        while self.unsent:
            queue, data = self.unsent.pop()
            queue.put(Sealed(data.hidden.copy()))

    def borrow(self, like):
        self.flush()
        return self.incoming.get(timeout=60)

    def receive(self, into):
        into[...] = self.borrow(into)

    def release(self):
        pass


def add(left, right, out):
    np.add(left.hidden, right.hidden, out=out.hidden)


@pytest.mark.parametrize("algorithm", cost.FLAT)
def test_buffers_need_only_be_sliced(algorithm, tiny_segments):
    size, data = 6, rows(6, 101)
    queues = [[SimpleQueue() for _ in range(size)] for _ in range(size)]

    def rank_main(rank):
        unsent, schedule = [], cost.FLAT[algorithm](rank, size)
        links = {p: LateLink(queues[rank][p], queues[p][rank], unsent) for p in range(size)}
        plan = make_plan(schedule, chunk_bounds(101, schedule.chunks), data.itemsize)
        execute(plan, links, Sealed(data[rank]), result := Sealed(np.zeros(101, np.int64)), add)
        return result.hidden

    with ThreadPoolExecutor(size) as pool:
        for total in pool.map(rank_main, range(size)):
            same(total, data.sum(0))
