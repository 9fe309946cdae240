"""The kernels of the CSV, JSON and Parquet readers. `io` decides how to interpret a file."""
