"""The operators of Records, whose batches are lists of Python objects."""
