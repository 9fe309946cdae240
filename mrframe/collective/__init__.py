"""Collective operations (all-reduce, broadcast and the rest) among ranks, independent of Ray.

From the top down:

    communicator          the public calls
    reducing, moving      the collectives that combine data, and those that only move it
    mailbox, messages     send and receive, which keep no order with the collectives
    replay                a repeated all-reduce, as one compiled program
    prepared              a reducing call's checked options, reductions and buckets
    agreement             the check that every rank made the same call
    background            the thread on which non-blocking calls run
    strings               single strings as operands
    operands              arrays, tensors, and lists and dicts of them
    layouts               the addresses and shapes of many arrays, read in compiled code
    reductions, monoids   an `op` bound to a dtype
    buckets               arrays cut into cache-sized buckets
    cost                  the cost model that chooses a schedule
    schedules             who sends what to whom, as pure data
    executor              runs any schedule over any links
    programs              runs a reduction's schedule over shared memory, in compiled code
    routes                which links carry an array
    cuda                  the reductions and links for arrays on a GPU
    shm, tcp, pickled     the links
    tickets               the protocol of a link through shared memory
    watchdog              waiting, timeouts and failure detection
    mesh, handshake       connecting the ranks
"""
