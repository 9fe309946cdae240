"""The compiler of users' Python functions, from their bytecode to machine code.

`inspection` checks that a function has no side effects. The `translator` then runs its `bytecode`
on types in place of `values`, and the `emitter` collects the LLVM instructions that are left for
run time. Each built-in is an entry of the `table`, which the `library` fills, in Python that is
compiled the same way, from a few `intrinsics`. `native` loads the result, and `loops` has the loops
over `packed` records that the functions are inlined into.

Compiled code never raises and never approximates. It *bails out* of a record that it cannot do
exactly as CPython would, and the caller gives that record to the interpreter.
"""
