"""CSV files, as people save them.

`layout` finds the table in a file, `fields` cuts it up, `columns` settles the types, `values`
converts, and `source` plans the work and carries it out.
"""
