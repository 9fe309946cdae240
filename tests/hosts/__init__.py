"""A package, so that the shared rig ends with these tests and not with the whole suite."""
