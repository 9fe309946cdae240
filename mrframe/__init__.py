"""MapReduce, reduce-by-key and all-reduce on Ray: write the monoid once, run it compiled."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Names load on first use, so that `import mrframe` costs neither NumPy, Arrow, Numba nor Ray.
_EXPORTS = {
    "errors": (
        "CompileError Error InputError LawError NumericError TaskError UsageError WorkerError"
    ),
    "collective.communicator": "Communicator",
    "collective.errors": "CollectiveError",
    "runtime.group": "Group join_group ring_all_reduce",
    "algebra": "Count Histogram HistogramResult Max Mean Min Monoid Std Sum Var check_laws",
    "frame": "Frame col",
    "readers": "from_arrow from_items from_numpy from_pandas read_csv read_parquet read_text",
    "records": "Records",
    "runtime.report": "Report last_report",
    "runtime.shards": "Shard",
    "runtime.session": "init shutdown",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'mrframe' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"mrframe.{_HOMES[name]}"), name)
        return value
