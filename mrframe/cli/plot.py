"""Draw a histogram as a picture. It needs Matplotlib, from the extra `plot`."""

import importlib.util
import io
import warnings
from pathlib import PurePath

import pyarrow as pa

from mrframe.cli.output import check_writable, write_bytes
from mrframe.errors import UsageError, escaped

KINDS = ("png", "svg", "pdf")


class Plot:
    """The image file that `--plot` names. It is checked before the job runs, to fail early."""

    def __init__(self, path: str, overwrite: bool) -> None:
        self._path, self._overwrite, self._kind = path, overwrite, PurePath(path).suffix[1:].lower()
        if self._kind not in KINDS:
            raise UsageError(f"--plot takes a file that ends in .{', .'.join(KINDS)}, not {path}")
        if importlib.util.find_spec("matplotlib") is None:
            raise UsageError("--plot needs Matplotlib: pip install 'mrframe[plot]'")
        check_writable(path, overwrite)

    def draw(self, bins: pa.Table, column: str) -> None:
        """`bins` is the command's result, with a note for the title in its metadata."""
        from matplotlib.figure import Figure

        counts = bins["count"].to_pylist()
        edges = [*bins["low"].to_pylist(), bins["high"][-1].as_py()]
        note = (bins.schema.metadata or {}).get(b"note", b"").decode()
        figure = Figure(figsize=(8, 4.5), dpi=150, layout="constrained")
        axes = figure.subplots()
        axes.stairs(counts, edges, fill=True)
        axes.set_xlabel(escaped(column), parse_math=False)
        axes.set_ylabel("count")
        axes.set_title(note, loc="right", fontsize="small")
        axes.spines[["top", "right"]].set_visible(False)
        with warnings.catch_warnings(action="ignore"):  # of letters that the font lacks
            figure.savefig(picture := io.BytesIO(), format=self._kind)
        write_bytes(self._path, picture.getvalue(), self._overwrite)
