"""What each hand-written loop gains on a whole job, over the library call that could replace it.

    python -m benchmarks.libraries [--data DIR] [--repeats 9] [LOOP...]

A job runs in this process, with the loop and with the library in turn.
"""

import argparse
import re
import statistics
import time
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import mrframe as mr
from benchmarks.engines.mrframe import Engine
from benchmarks.make_data import FILES_PER_SCALE, parts
from benchmarks.workloads import WORKLOADS, WordCount
from mrframe.io.json.split import JsonSplit
from mrframe.io.parquet import chunks
from mrframe.io.parquet import source as parquet_source
from mrframe.kernels import columns
from mrframe.kernels.strings import text, utf8

NEVER = 1 << 62
LONG_SECONDS = 10  # a pair of runs that takes longer is not repeated


def is_utf8(data):
    buffers = [None, pa.py_buffer(np.array([0, len(data)])), pa.py_buffer(data)]
    pa.Array.from_buffers(pa.large_string(), 1, buffers).validate(full=True)
    return True


@cache
def unlike_python():
    """A pattern for the letters that Arrow does not lower as `str.lower` does."""
    letters = [chr(code) for code in (*range(128, 0xD800), *range(0xE000, 0x20000))]
    pairs = zip(letters, pc.utf8_lower(pa.array(letters)).to_pylist(), strict=True)
    return f"[Σ{re.escape(''.join(letter for letter, low in pairs if letter.lower() != low))}]"


def lowercase(data, offsets):
    rows = columns.from_spans(pa.large_string(), data, offsets, None)
    if pc.all(pc.string_is_ascii(rows)).as_py():
        return columns.spans(pc.ascii_lower(rows))
    if pc.any(pc.match_substring_regex(rows, unlike_python())).as_py():
        return columns.spans(pa.array([row.lower() for row in rows.to_pylist()], rows.type))
    return columns.spans(pc.utf8_lower(rows))


def split_words(array, lower):
    return pc.utf8_split_whitespace(array).flatten()


# For each loop: the patches that put the library in its place, and the workloads.
LOOPS = {
    "snappy": (  # its pages take the way of those in zstd
        [
            patch.dict(chunks._CODECS, {1: "ZSTD"}),
            patch.object(pa, "Codec", {"zstd": pa.Codec("snappy")}.get),
        ],
        ["q1", "q3", "q5", "long-keys"],
    ),
    "parquet": (
        [patch.multiple(parquet_source, MIN_INPUT_ROWS=NEVER, MIN_FOOTER_BYTES=NEVER)],
        ["q1", "q3", "q5", "small-parquets"],
    ),
    "json": (  # and Arrow is spared checking the fields that it ignores
        [patch.multiple(JsonSplit, _by_loops=lambda *_: None, _is_json=lambda *_: True)],
        ["q3-jsonl"],
    ),
    "utf8": ([patch.object(utf8, "is_utf8", is_utf8)], ["wordcount", "prose"]),
    "words": ([patch.object(text, "split_words", split_words)], ["wordcount"]),
    "lower": ([patch.object(text, "lowercase", lowercase)], ["wordcount", "prose"]),
}


def count_words(folder, lower):
    words = mr.read_text(folder).words(lower=lower)
    return words.reduce_by_key("word", n=mr.Count()).to_arrow()


def seconds(job, patches=()):
    with ExitStack() as stack:
        for one in patches:
            stack.enter_context(one)
        started = time.perf_counter()
        job()
        return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("loops", nargs="*", default=list(LOOPS))
    parser.add_argument("--data", type=Path, default="benchmarks/data")
    parser.add_argument("--repeats", type=int, default=9)
    args = parser.parse_args()
    engine = Engine(args.data, cores=0)
    for loop in args.loops:
        patches, names = LOOPS[loop]
        for name in names:
            parts(args.data, (workload := WORKLOADS[name]).data, FILES_PER_SCALE)
            job = partial(engine.group, workload)
            if isinstance(workload, WordCount):
                job = partial(count_words, args.data / workload.data, loop == "lower")
            job()
            pairs = []
            while len(pairs) < args.repeats and not (pairs and sum(pairs[0]) > LONG_SECONDS):
                pairs.append((seconds(job), seconds(job, patches)))
            ratio = statistics.median(theirs / ours for ours, theirs in pairs)
            print(f"{loop}, {name}: the library takes {ratio:.2f} times as long", flush=True)


if __name__ == "__main__":
    main()
