"""The implementation of `mr.arrays`: checked `operands`, and methods for the host and a GPU."""
