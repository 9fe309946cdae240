"""UTF-8 text: checking it, lowering its case, and cutting it into words or lines."""
