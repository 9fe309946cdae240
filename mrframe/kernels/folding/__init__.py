"""Run a monoid over columns.

From the top down:

    ragged, exact                   the stores of built-ins whose states vary in width
    stores                          one aggregate's states, for a growing number of groups
    trees                           a long column, reduced in a fixed shape
    binding                         which folder runs a monoid on these types
    folder, *_folder                the loops' one interface, and its three kinds
    monoid_loops, monoid_authoring  a compiled monoid's loops, and their source code
    results                         what a compiled `finalize` returns, as Arrow
"""
