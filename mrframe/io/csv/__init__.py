"""CSV files, as people save them.

`layout` finds the table in a file, or `template` sees that it is as in the last; `fields` cuts it
up, `columns` settles the types, `values` converts, and `source` plans the work and carries it out.
"""
