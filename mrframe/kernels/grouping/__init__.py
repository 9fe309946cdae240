"""Group rows by key, for aggregations, shuffles and joins.

From the top down:

    matching             the pairs of rows that a join makes
    partition, segments  rows sorted by hash for a shuffle, or by id for whole groups
    groups, runs         key columns to ids, hashing as few rows as can be
    hash_table           byte strings to dense ids
    keys                 key columns as one byte string a row
"""
