"""Monoids and their laws. Nothing here knows how a reduction is run."""
