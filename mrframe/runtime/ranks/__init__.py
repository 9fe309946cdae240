"""Start, place and connect the ranks of a group on Ray. `mrframe.collective` moves their data."""
