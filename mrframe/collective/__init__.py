"""Collectives among connected ranks, with no knowledge of Ray.

From the top down:

    communicator          the public calls
    reducing, moving      their two families, from arguments to results
    agreement             the check that every rank made the same call
    operands              arrays, tensors, and lists and dicts of them
    reductions, monoids   what `op` means for a dtype
    calls, buckets        a reducing call, worked out once and cut into cache-sized runs
    cost                  which schedule is cheapest
    schedules             who sends what to whom, as pure data
    executor              runs any schedule over any links
    routes                which links carry an array
    cuda                  the reductions and links for arrays on a GPU
    shm, tcp, pickled     the links
    watch                 how a rank waits, and how it learns that it waits in vain
    mesh, handshake       how the ranks get connected
"""
