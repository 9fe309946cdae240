"""mrframe beside DuckDB, Polars, Ray Data and Spark, on the same cores and files.

    python -m benchmarks.mapreduce [--engines mrframe duckdb] [--workloads q1 wordcount]

Each time is the best of several, from the files to an Arrow table, after a run to warm up whose
answer is checked against DuckDB's. The fast engines take turns, so that a noisy moment hits all.
"""

import argparse
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks import workloads
from benchmarks.harness import Contender, require_agreement

FAST, SLOW = ["mrframe", "duckdb", "polars"], ["ray_data", "spark"]


def request(name):
    if name in workloads.WORD_COUNTS:
        return "count_words", name.endswith("lambdas")
    return "group", workloads.QUERIES[name]


def measure(engines, args, answers):
    """{(workload, engine): (seconds, peak bytes)}, for engines that are all alive at once."""
    figures = {}
    with ExitStack() as stack:
        contenders = {
            engine: stack.enter_context(
                closing(Contender(f"benchmarks.engines.{engine}", args.data, args.cores))
            )
            for engine in engines
        }
        for name in args.workloads:
            entrants = []
            for engine, contender in contenders.items():
                saved = answers / "answer"
                if workloads.runs_on(name, engine) and contender.run(
                    *request(name), contender.variants[0], saved
                ):
                    require_agreement(
                        saved, answers / name, workloads.keys_of(name), f"{engine}'s {name}"
                    )
                    entrants += [(engine, variant) for variant in contender.variants]
            slow = engines[0] in SLOW or name.endswith("lambdas")
            for _ in range(args.slow_repeats if slow else args.repeats):
                for engine, variant in entrants:
                    figure = contenders[engine].run(*request(name), variant)
                    figures[name, engine] = min(figure, figures.get((name, engine), figure))
            print(f"{name}: {', '.join(engines)} done", file=sys.stderr)
    return figures


def print_table(title, args, cell):
    print(f"\n| {title} | {' | '.join(args.engines)} |\n|{'---|' * (1 + len(args.engines))}")
    for name in args.workloads:
        print(f"| {name} | {' | '.join(cell(name, engine) for engine in args.engines)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=lambda p: Path(p).absolute(), default="benchmarks/data")
    parser.add_argument("--scale", default="1", help="of the data, if it has to be made")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--slow-repeats", type=int, default=2, help="for runs of many seconds")
    parser.add_argument("--engines", nargs="+", choices=FAST + SLOW, default=FAST + SLOW)
    parser.add_argument("--workloads", nargs="+", choices=workloads.NAMES, default=workloads.NAMES)
    args = parser.parse_args()
    if not (args.data / "groupby").exists():
        maker = [sys.executable, "-m", "benchmarks.make_data", args.data, "--scale", args.scale]
        subprocess.run(maker, check=True)

    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        with closing(Contender("benchmarks.engines.duckdb", args.data, args.cores)) as oracle:
            for name in args.workloads:
                oracle.run(*request(name), save_to=Path(folder, name))
        for group in [FAST, *([engine] for engine in SLOW)]:
            if engines := [engine for engine in group if engine in args.engines]:
                figures |= measure(engines, args, Path(folder))

    def time(name, engine):
        if (name, engine) not in figures:
            return "-"
        seconds, ours = figures[name, engine][0], figures.get((name, "mrframe"))
        return f"{seconds:.3f}" + (
            f" ({seconds / ours[0]:.1f}x)" if ours and engine != "mrframe" else ""
        )

    def memory(name, engine):
        return f"{figures[name, engine][1] / 1e6:,.0f}" if (name, engine) in figures else "-"

    print_table("seconds (times mrframe's)", args, time)
    print_table("peak MB", args, memory)


if __name__ == "__main__":
    main()
