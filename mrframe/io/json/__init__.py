"""JSON files: an object a line, one array of objects, or objects one after another.

`records` finds the objects, and `shapes` settles their types. `source` plans the work, and each
`split` carries out a part, by way of `scalars` where it can.
"""
