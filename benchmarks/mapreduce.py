"""mrframe beside DuckDB, Polars, Ray Data and Spark, on the same cores and files.

    python -m benchmarks.mapreduce [--fast] [--workloads headline zipf] [--chart FILE.svg]

Each time is the best of several, from the files to an Arrow table. The first run's answer is
checked against DuckDB's. The fast engines take turns, so that a noisy moment hits all.
"""

import argparse
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks import report
from benchmarks.harness import Contender, require_agreement
from benchmarks.workloads import FAST, SLOW, SUITES, WORKLOADS, WordCount

# A longer run has warmed itself up, and noise is small beside it: it is not repeated.
LONG_SECONDS = 10
SLOW_REPEATS = 2


def request(name):
    return "count_words" if isinstance(WORKLOADS[name], WordCount) else "group", WORKLOADS[name]


def measure(name, contenders, repeats, answers):
    """{engine or "floor": (seconds, peak bytes)}, for engines that are all alive at once."""
    workload, saved, best = WORKLOADS[name], answers / "answer", {}
    entrants = []
    for engine, contender in contenders.items():
        if engine in workload.engines:
            best[engine] = contender.run(*request(name), contender.variants[0], saved)
            require_agreement(saved, answers / name, workload.keys, f"{engine}'s {name}")
            entrants += [(engine, contender, (*request(name), v)) for v in contender.variants]
            entrants += [("floor", contender, ("floor", workload))] * (engine == "mrframe")
    for turn in range(1, repeats):
        for engine, contender, call in entrants:
            compiling = engine == "mrframe" and turn == 1  # it may have been, in its first run
            if engine not in best or best[engine][0] < LONG_SECONDS or compiling:
                figure = contender.run(*call)
                best[engine] = min(figure, best.get(engine, figure))
    print(
        name, *(f"{engine} {seconds:.3f}" for engine, (seconds, _) in best.items()), file=sys.stderr
    )
    return best


def started(engine, args):
    return closing(Contender(f"benchmarks.engines.{engine}", args.data, args.cores))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=lambda p: Path(p).absolute(), default="benchmarks/data")
    parser.add_argument("--scale", default="1", help="of the data, if it has to be made")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=5, help="for the fast engines")
    parser.add_argument("--engines", nargs="+", choices=FAST + SLOW, default=FAST + SLOW)
    parser.add_argument(
        "--fast", dest="engines", action="store_const", const=FAST, help="no Ray Data or Spark"
    )
    parser.add_argument(
        "--workloads",
        nargs="+",
        choices=[*SUITES, *WORKLOADS],
        default=["headline", "shapes", "monoids"],
    )
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the times in")
    args = parser.parse_args()
    figures = {name: {} for chosen in args.workloads for name in SUITES.get(chosen, [chosen])}
    inputs = dict.fromkeys(["groupby", *(WORKLOADS[name].data for name in figures)])
    maker = [sys.executable, "-m", "benchmarks.make_data", args.data, *inputs]
    subprocess.run([*maker, "--scale", args.scale], check=True)

    with tempfile.TemporaryDirectory() as folder:
        with started("duckdb", args) as oracle:
            for name in figures:
                oracle.run(*request(name), save_to=Path(folder, name))
        for group in [FAST, *([engine] for engine in SLOW)]:
            with ExitStack() as stack:
                engines = [engine for engine in group if engine in args.engines]
                contenders = {e: stack.enter_context(started(e, args)) for e in engines}
                for contender in contenders.values():  # what starts lazily starts here
                    contender.run(*request("q1"), contender.variants[0])
                repeats = args.repeats if group is FAST else SLOW_REPEATS
                for name in figures:
                    if set(engines) & set(WORKLOADS[name].engines):
                        figures[name] |= measure(name, contenders, repeats, Path(folder))

    print(report.tables(figures))
    if args.chart:
        report.draw(figures, args.chart)


if __name__ == "__main__":
    main()
