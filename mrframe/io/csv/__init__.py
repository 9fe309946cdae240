"""CSV files, as people save them.

`detection` finds a file's `layout`, from a `sample` in which it looks for `delimiters` and
`headers`; or `template` sees that it is as in the last file. `fields` cuts the table up, `totals`
drops its totals row, `columns` settles the types, and `values` converts. `source` plans the work,
and each `split` carries out a part. Afterwards, `warnings` says where a type has mattered.
"""
