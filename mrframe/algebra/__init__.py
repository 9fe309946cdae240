"""Monoids, semirings and the built-in aggregates: their definitions, not how they are run."""
