"""MapReduce, reduce-by-key and all-reduce on Ray: write the monoid once, run it compiled."""

import lazy_loader

__version__ = "0.1.0"

# The public names are listed in __init__.pyi. Each loads on first use, so that `import mrframe`
# costs neither NumPy, Arrow, Numba nor Ray.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
