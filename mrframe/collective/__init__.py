"""Collectives among connected ranks, with no knowledge of Ray.

From the top down:

    communicator    the public calls
    agreement       the check that every rank made the same call
    operands        arrays, tensors, and lists and dicts of them, as flat buffers
    reductions      what `op` means for a dtype
    buckets         elements gathered into states a block at a time
    cost            which schedule is cheapest
    schedules       who sends what to whom, as pure data
    executor        runs any schedule over any links
    shm, tcp        the links
    watch           how a rank waits, and how it learns that it waits in vain
    handshake, mesh how the ranks get connected
"""
