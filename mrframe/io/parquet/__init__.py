"""The Parquet reader.

`footers` reads the metadata, and `source` plans the work. Each `split` reads a part:
by `chunks` for the commonest columns, and through Arrow for all others, of which `int96` checks the
oldest kind of timestamp.
"""
