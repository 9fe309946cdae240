"""Parquet files.

`footers` learns what the files hold, `chunks` decodes the commonest columns, and `source` plans the
work and carries it out, through Arrow for all other columns.
"""

from mrframe.io.parquet.source import ParquetSource

__all__ = ["ParquetSource"]
