"""The loops of the CSV, JSON and Parquet readers. What to make of a file is decided in `io`."""
