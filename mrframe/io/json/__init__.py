"""The JSON reader, for an object a line, one array of objects, or concatenated objects.

`records` finds the objects, and `shapes` infers their types. `source` plans the work, and each
`split` reads a part, through `scalars` where it can.
"""
