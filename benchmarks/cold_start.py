"""What a command costs as a whole process, and what its first run after installing costs more.

python -m benchmarks.cold_start [--data benchmarks/data] [--repeats 3]
"""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import mrframe

COMMAND = [sys.executable, "-c", "from mrframe.cli import main; main()"]
# The same quiet Ray that mrframe gets, which starts sooner than a stock one.
BARE_RAY = [sys.executable, "-c", "from mrframe.runtime.session import ensure_ray; ensure_ray()"]


def seconds(command, cache):
    started, variables = time.perf_counter(), os.environ | {"MRFRAME_CACHE_DIR": str(cache)}
    subprocess.run(command, env=variables, check=True, capture_output=True)
    return time.perf_counter() - started


def commands(data, folder):
    text, table = folder / "small.txt", folder / "small.csv"
    text.write_text("".join(f"line {n} of a small file\n" for n in range(1000)))
    table.write_text("shop,amount\n" + "".join(f"s{n % 7},{n / 8}\n" for n in range(1000)))
    arguments = {
        "--help": ["--help"],
        "wordcount, a small file": ["wordcount", text],
        "stats, a small CSV file": ["stats", table, "--column", "amount", "--by", "shop"],
        "wordcount, 256 MB, --workers 2": ["wordcount", data / "text", "--top=10", "--workers=2"],
    }
    named = {name: [*COMMAND, *given] for name, given in arguments.items()}
    return named | {"Starting and stopping Ray alone": BARE_RAY}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default="benchmarks/data")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    subprocess.run([sys.executable, "-m", "benchmarks.make_data", args.data, "text"], check=True)
    compileall.compile_dir(Path(mrframe.__file__).parent, quiet=1)  # as installing does
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        runs = {
            name: (command, folder / f"cache-{number}")
            for number, (name, command) in enumerate(commands(args.data, folder).items())
        }
        turns = [[seconds(*run) for run in runs.values()] for _ in range(1 + args.repeats)]
    print("| Seconds | Best | The first run takes longer by |\n|---|---|---|")
    for name, (first, *later) in zip(runs, zip(*turns, strict=True), strict=True):
        print(f"| {name} | {min(later):.2f} | {max(first - min(later), 0):.1f} |")


if __name__ == "__main__":
    main()
