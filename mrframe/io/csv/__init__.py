"""The CSV reader, which detects each file's dialect and infers its columns' types.

`detection` finds a file's `layout` from a `sample`, with the help of `headers`. `fields` tokenizes,
`totals` drops a totals row, `columns` infers the types, and `values` converts. `source` plans the
work, and each `split` reads a part. Afterwards, `warnings` says where a type has mattered.
"""
