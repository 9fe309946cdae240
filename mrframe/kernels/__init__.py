"""The loops: key hashing, group ids, tokenising, folding. Compiled by Numba on first use."""
