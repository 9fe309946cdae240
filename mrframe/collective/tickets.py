"""The protocol of a link through shared memory, as compiled code.

Each rank owns one *outbox* of a few slots, which every rank on its node has mapped. A slot has a
*ticket*: zero while it is free, and otherwise the number of the message in it and whom that is for.
Every operation waits for something, may use a slot, and then posts a word:

    operation   waits for                   uses the slot to           posts
    SEND        a free slot of its own      fill it                    the ticket
    RECEIVE     its ticket at the peer      read it where it lies      zero
    REQUEST     as SEND, for a message that the peer will answer
    REPLY       as RECEIVE                  overwrite it with results  the ticket, as answered
    COLLECT     its request's answer        read the results           zero

A reply saves a copy, and moves each cache line between two cores once instead of twice.

A signal needs no slot. It is one word, tagged with its number, in one of two places for its reader.
"""

import numpy as np

from mrframe.kernels.atomics import TAG_BITS, WORD, find, post, read_tagged
from mrframe.kernels.compiling.jit import helper
from mrframe.kernels.compiling.pointers import pointer

SLOTS = 4  # lets a sender run a little ahead; more would only spread the data over more cache
PEER_BITS = 16  # the low bits of a ticket
FREE = 0
_NEXT_TICKET = 1 << PEER_BITS
_ANSWERED = 1 << 62
_TAGS = 1 << TAG_BITS

# In an outbox, in bytes. The tickets come first, and the flag has a cache line to itself.
ASLEEP = 128
FIRST_SLOT = 4096

# A link's state, in words: addresses, and then the last tickets and tags in each direction.
MINE, THEIRS, SIGNALS_OUT, SIGNALS_IN, SENT, RECEIVED, REQUESTED, TAG_OUT, TAG_IN = range(9)
LINK_WORDS = 9

SEND, REQUEST, COLLECT, RECEIVE, REPLY, SEND_SIGNAL, RECEIVE_SIGNAL, DRAIN = range(8)


@helper
def poll(link: int, operation: int, tries: int) -> int:
    """The slot or the signal that `operation` waits for; -1 if it has not come after `tries`."""
    state = pointer(link, np.int64)
    if operation == SEND_SIGNAL:
        return 0
    if operation == RECEIVE_SIGNAL:
        tag = (state[TAG_IN] + 1) % _TAGS
        return read_tagged(state[SIGNALS_IN] + tag % 2 * WORD, tag, tries)
    if operation == DRAIN:  # every slot is free
        for slot in range(SLOTS):
            if find(state[MINE] + WORD * slot, 1, FREE, tries) < 0:
                return -1
        return 0
    outbox, ticket = state[MINE], FREE
    if operation == COLLECT:
        ticket = state[REQUESTED] | _ANSWERED
    elif operation >= RECEIVE:
        outbox, ticket = state[THEIRS], state[RECEIVED] + _NEXT_TICKET
    return find(outbox, SLOTS, ticket, tries)


@helper
def commit(link: int, operation: int, value: int) -> int:
    """End `operation` on a slot, or with a signal. Not zero if the peer must be woken."""
    state = pointer(link, np.int64)
    if operation == RECEIVE_SIGNAL:
        state[TAG_IN] = (state[TAG_IN] + 1) % _TAGS
        return 0
    if operation == SEND_SIGNAL:
        tag = state[TAG_OUT] = (state[TAG_OUT] + 1) % _TAGS
        word, value = state[SIGNALS_OUT] + tag % 2 * WORD, value * _TAGS + tag
    elif operation == COLLECT:
        post(state[MINE] + WORD * value, FREE, state[MINE] + ASLEEP)
        return 0
    elif operation >= RECEIVE:
        state[RECEIVED] += _NEXT_TICKET
        word = state[THEIRS] + WORD * value
        value = state[RECEIVED] | _ANSWERED if operation == REPLY else FREE
    else:
        state[SENT] += _NEXT_TICKET
        word, value = state[MINE] + WORD * value, state[SENT]
        if operation == REQUEST:
            state[REQUESTED] = value
    return post(word, value, state[THEIRS] + ASLEEP)
