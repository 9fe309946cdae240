"""The group-by queries from CSV and JSON Lines, beside DuckDB and Polars.

    python -m benchmarks.files [--workloads q3] [--forms csv] [--engines mrframe duckdb]

The table is that of `benchmarks.mapreduce`, saved as one file in each form. The peers are told its
dialect and its types, which is their fastest way; mrframe detects both, within its time.
"""

import argparse
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from importlib import import_module
from pathlib import Path

from benchmarks import workloads
from benchmarks.harness import Contender, require_agreement

ENGINES = ["mrframe", "duckdb", "polars"]
QUERIES = ["q1", "q3", "q5"]
# Each form's file, and DuckDB's options to write it.
FORMS = {
    "csv": ("table.csv", "format csv"),
    "quoted": ("quoted.csv", "format csv, force_quote *"),
    "jsonl": ("table.jsonl", "format json"),
}
TYPES = dict.fromkeys(["id1", "id2", "id3"], "varchar")
TYPES |= dict.fromkeys(["id4", "id5", "id6", "v1", "v2"], "integer") | {"v3": "double"}


class Engine:
    """One of `benchmarks.engines`, reading a text file in place of Parquet."""

    def __init__(self, name, data, cores):
        self.engine = import_module(f"benchmarks.engines.{name}").Engine(data, cores)
        self.variants = getattr(self.engine, "variants", (None,))
        self.group = getattr(self, name)

    def mrframe(self, request):
        import mrframe as mr

        query, path = request
        frame = (mr.read_json if path.suffix == ".jsonl" else mr.read_csv)(path)
        outputs = {n: getattr(mr, kind.title())(c) for n, (kind, c) in query.outputs.items()}
        return frame.reduce_by_key(query.keys, **outputs).to_arrow()

    def duckdb(self, request):
        query, path = request
        source = f"read_csv('{path}', columns={TYPES}, header=true, auto_detect=false)"
        if path.suffix == ".jsonl":
            source = f"read_json('{path}', columns={TYPES}, format='newline_delimited')"
        return self.engine._run(workloads.sql(query, source, {}))

    def polars(self, request):
        (query, path), pl, self.engine.variant = request, self.engine.pl, self.variant
        kinds = {"varchar": pl.String, "integer": pl.Int32, "double": pl.Float64}
        scan = pl.scan_ndjson if path.suffix == ".jsonl" else pl.scan_csv
        table = scan(path, schema={name: kinds[kind] for name, kind in TYPES.items()})
        outputs = {n: self.engine._aggregate(*output) for n, output in query.outputs.items()}
        return self.engine._run(table.group_by(query.keys).agg(**outputs))


def saved(data, folder, form):
    import duckdb

    name, options = FORMS[form]
    if not (path := folder / name).exists():
        folder.mkdir(exist_ok=True)
        draft = folder / f"_{name}"
        duckdb.sql("set enable_progress_bar = false")
        duckdb.sql(f"copy (from read_parquet('{data}/groupby/*')) to '{draft}' ({options})")
        draft.rename(path)
    return path


def measure(contenders, name, path, repeats):
    """Each engine's best (seconds, peak bytes), after a run whose answer is checked."""
    request, figures = (workloads.QUERIES[name], path), {}
    with tempfile.TemporaryDirectory() as folder:
        for engine, contender in contenders.items():
            contender.run("group", request, contender.variants[0], Path(folder, engine))
        for engine in contenders.keys() - {"duckdb"}:
            answers = Path(folder, engine), Path(folder, "duckdb")
            require_agreement(*answers, workloads.keys_of(name), f"{engine}'s {name}")
    for _ in range(repeats):
        for engine, contender in contenders.items():
            for variant in contender.variants:
                figure = contender.run("group", request, variant)
                figures[engine] = min(figure, figures.get(engine, figure))
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=lambda p: Path(p).absolute(), default="benchmarks/data")
    parser.add_argument("--text", type=Path, help="where the text files go; default DATA/tables")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--workloads", nargs="+", choices=QUERIES, default=["q3"])
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    args = parser.parse_args()
    if not (args.data / "groupby").exists():
        subprocess.run([sys.executable, "-m", "benchmarks.make_data", args.data], check=True)
    folder = (args.text or args.data / "tables").absolute()
    engines = list(dict.fromkeys(["mrframe", "duckdb", *args.engines]))
    print(f"| seconds (times mrframe's), peak MB | {' | '.join(engines)} |")
    print("|" + "---|" * (1 + len(engines)))
    with ExitStack() as stack:
        contenders = {
            engine: stack.enter_context(
                closing(Contender("benchmarks.files", engine, args.data, args.cores))
            )
            for engine in engines
        }
        for form in args.forms:
            path = saved(args.data, folder, form)
            for name in args.workloads:
                figures = measure(contenders, name, path, args.repeats)
                cells = (
                    f"{seconds:.2f} ({seconds / figures['mrframe'][0]:.2f}x), {peak / 1e6:,.0f}"
                    for seconds, peak in figures.values()
                )
                size = f"{path.stat().st_size / 1e6:,.0f} MB"
                print(f"| {name}, {form}, {size} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
