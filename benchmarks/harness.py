"""Run an engine in a process of its own, time it, weigh it, and check its answers."""

import multiprocessing
import time
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import psutil
import pyarrow as pa
from pyarrow import feather

RELATIVE_TOLERANCE = 1e-9


class Contender:
    """`module.Engine(*arguments)`, with every process that it starts."""

    def __init__(self, module, *arguments):
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, module, arguments))
        self._process.start()
        theirs.close()
        self.variants = self._receive()

    def run(self, method, argument, variant=None, save_to=None):
        """Seconds and peak bytes, or None if the engine cannot do this. Saving is not timed."""
        root = psutil.Process(self._process.pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(OSError):
                Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # forget the peak so far
        self._pipe.send((method, argument, variant))
        seconds = self._receive()
        peak = sum(map(peak_bytes, [root, *root.children(recursive=True)]))
        self._pipe.send(save_to)
        self._receive()
        return None if seconds is None else (seconds, peak)

    def close(self):
        self._pipe.close()
        self._process.join()

    def _receive(self):
        if isinstance(message := self._pipe.recv(), Exception):
            raise message
        return message


def peak_bytes(process):
    """The resident peak. Pages that processes share count once for each."""
    with suppress(OSError):
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM"):
                return int(line.split()[1]) * 1024
    return 0


def _serve(pipe, module, arguments):
    try:
        engine = import_module(module).Engine(*arguments)
        pipe.send(getattr(engine, "variants", (None,)))
        while True:
            method, argument, engine.variant = pipe.recv()
            started = time.perf_counter()
            table = getattr(engine, method)(argument)
            pipe.send(None if table is None else time.perf_counter() - started)
            if (path := pipe.recv()) and table is not None:
                table = table() if callable(table) else table  # a conversion that is not timed
                feather.write_feather(table, path, compression="uncompressed")
            del table
            pipe.send(None)
    except EOFError:
        import_module("mrframe").shutdown()
    except Exception:
        pipe.send(RuntimeError(f"{module} failed:\n{traceback.format_exc()}"))


def require_agreement(ours: Path, reference: Path, keys, what):
    """The same keys, each once, and the same values but for rounding."""
    import duckdb

    tables = [feather.read_table(path, memory_map=True) for path in (ours, reference)]
    connection, differences = duckdb.connect(), []
    for name, table in zip("ab", tables, strict=True):
        plain = [pa.large_string() if t == pa.string_view() else t for t in table.schema.types]
        connection.register(
            name, table.cast(pa.schema(zip(table.column_names, plain, strict=True)))
        )
    for field in tables[1].schema:
        a, b = f'a."{field.name}"', f'b."{field.name}"'
        if pa.types.is_floating(field.type):
            near = f"abs({a} - {b}) <= {RELATIVE_TOLERANCE} * (abs({b}) + 1e-6)"
            differences.append(f"not coalesce({near}, {a} is null and {b} is null)")
        elif pa.types.is_nested(field.type):
            differences.append(f"list_sort({a}) is distinct from list_sort({b})")
        else:
            differences.append(f"{a} is distinct from {b}")
    joined = f"a full join b on {' and '.join(f'a.{k} is not distinct from b.{k}' for k in keys)}"
    ((wrong,),) = connection.sql(
        f"select count(*) from {joined} where {' or '.join(differences)}"
    ).fetchall()
    if wrong or tables[0].num_rows != tables[1].num_rows:
        rows = f"{tables[0].num_rows:,} rows against {tables[1].num_rows:,}"
        raise SystemExit(f"{what} disagrees with DuckDB: {rows}, of which {wrong:,} differ")
