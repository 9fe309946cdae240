"""The Parquet reader.

footers, template    the metadata
source, statistics   plan the work, and leave out the row groups that a filter rules out
split                reads a part of a file: by the next two, or else through Arrow
row_groups, chunks   decode the commonest columns, for only the rows that may pass a filter
int96                checks the oldest kind of timestamp
"""
