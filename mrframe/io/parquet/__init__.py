"""Parquet files.

`footers` learns what the files hold, and `source` plans the work. Each `split` carries out a part:
by `chunks` for the commonest columns, and through Arrow for all others, of which `int96` checks the
oldest kind of timestamp.
"""
