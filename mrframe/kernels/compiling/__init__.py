"""Python functions to machine code, once a machine.

From the top down:

    generated, capture    loops that are written around a user's functions
    state_layout, tuples  how such a loop holds a state
    source, prelude       what it is written with, and what it imports
    jit, intrinsics       for the engine's own loops
    cache, cache_folder   saving and loading the code, and where it is kept
    notices               telling the user of the wait
"""
