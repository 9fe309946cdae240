"""From paths and from memory, to splits, to Arrow batches."""
