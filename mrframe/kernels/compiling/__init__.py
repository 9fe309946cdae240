"""Compile Python functions with Numba, and cache the machine code on disk.

From the top down:

    generated, capture    loops that are generated around a user's functions
    truncation            a check that those store no fraction in an integer
    state_layout, tuples  how such a loop holds a state
    source, prelude       helpers that build its source, and those that it imports
    jit, intrinsics       decorators and LLVM intrinsics for the engine's own loops
    pointers              intrinsics for memory that is known only by its address
    cache, cache_folder   saving and loading the code, and where it is kept
    notices               telling the user that code is compiling
"""
