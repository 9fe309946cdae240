"""Sources, which read files or memory as splits of Arrow batches, and the output formats."""
