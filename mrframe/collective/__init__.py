"""Collective operations (all-reduce, broadcast and the rest) among ranks, independent of Ray.

From the top down:

    communicator          the public calls
    reducing, moving      the collectives that combine data, and those that only move it
    agreement             the check that every rank made the same call
    operands              arrays, tensors, and lists and dicts of them
    reductions, monoids   an `op` bound to a dtype
    buckets               arrays cut into cache-sized buckets
    cost                  the cost model that chooses a schedule
    schedules             who sends what to whom, as pure data
    executor              runs any schedule over any links
    routes                which links carry an array
    cuda                  the reductions and links for arrays on a GPU
    shm, tcp, pickled     the links
    watchdog              waiting, timeouts and failure detection
    mesh, handshake       connecting the ranks
"""
