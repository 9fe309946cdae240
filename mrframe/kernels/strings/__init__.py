"""UTF-8 kernels: validation, lower-casing, and splitting into words or lines."""
