"""Read seeded mutations of sound files, with mrframe's own decoders.

    NUMBA_BOUNDSCHECK=1 python -m tests.io.fuzz TARGET [--seconds 600] [--seed 0]

A mutant must give an `InputError` that names it, or the rows that a second reading gives. A crash
leaves the mutant in the folder that is printed first.
"""

import argparse
import datetime as dt
import gzip
import io
import itertools
import json
import shutil
import tempfile
import time
import warnings
from collections import Counter
from decimal import Decimal
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import mrframe as mr
from mrframe.io.csv import fields
from mrframe.io.json import source as json_source
from mrframe.io.json import split as json_split
from mrframe.io.parquet import source as parquet_source
from mrframe.io.parquet import split as parquet_split
from mrframe.kernels.compiling.jit import Bytes, OutBytes, kernel
from mrframe.kernels.parsing import snappy

ROWS = 300
TOKENS = [b"\0", b"\xff", b"\x80", b"\x7f", b"\x01", b"\xff\xff\xff\xff\x0f", b"\xef\xbb\xbf"]
TOKENS += [bytes([byte]) for byte in b'"\\,;\t\r\n{}[]():-.e9%'] + [b"\\u", b"\\ud800", b"\\u0000"]


def mutant(data, rng, start=0, stop=None, *, resize=True):
    data, stop = bytearray(data), len(data) if stop is None else stop
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at, size = int(rng.integers(start, max(stop, start + 1))), int(rng.geometric(0.2))
        token, other = TOKENS[rng.integers(len(TOKENS))], int(rng.integers(len(data) + 1))
        match rng.integers(8 if resize else 5):
            case 0 | 1:
                new, size = bytes(b ^ 1 << rng.integers(8) for b in data[at : at + 1]), 1
            case 2:
                new, size = token, len(token)
            case 3:
                new = rng.bytes(size) if rng.random() < 0.5 else bytes(size)
            case 4:
                new = data[other : other + size].ljust(size)
            case 5:
                new, size = token * size, 0
            case 6:
                new = b""
            case _:
                new, size = b"", len(data) if rng.random() < 0.3 else 1
        data[at : at + size] = new if resize else new[: len(data) - at]
    return bytes(data)


def table(rng):
    few, holes = rng.integers(0, 9, ROWS), rng.random(ROWS) < 0.1
    words = pa.array(["", "é", "a" * 17, 'say "hi",\n', "\\", "xyz" * 30, "1", "NA", "b"])
    return pa.table(
        {
            "k": words.take(pa.array(few, mask=holes)),
            "name": [f"id{n}" for n in rng.integers(0, 10**6, ROWS)],
            "i": pa.array(rng.integers(-(2**40), 2**40, ROWS), mask=holes[::-1]),
            "small": few.astype(np.int16),
            "x": rng.normal(size=ROWS),
            "day": pa.array(few.astype(np.int32) * 999, pa.date32()),
            "t": pa.array(few * 10**13, pa.timestamp("us")),
        }
    )


def with_nested(flat):
    level = pa.DictionaryArray.from_arrays(flat["small"].chunk(0), [*"ihgfedcba"], ordered=True)
    items = [[{"a": n, "t": dt.datetime(2000 + n, 1, 1)}] * (n % 3) for n in range(ROWS)]
    more = {"level": level, "items": items, "money": [Decimal(n) / 4 for n in range(ROWS)]}
    return pa.table(dict(zip(flat.column_names, flat.columns, strict=True)) | more)


def outcome(path, run):
    """The rows, as text; or None if the file was refused."""
    try:
        result = run()
    except mr.InputError as error:
        assert path.name in str(error), error
        return None
    except mr.UsageError as error:
        assert "no column" in str(error) or "holds" in str(error), (
            error
        )  # of a damaged name or type
        return None
    result.validate(full=True)
    return result.schema, [column.to_string(window=10**6) for column in map(_plain, result.columns)]


def _plain(column):
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    return column.combine_chunks()


def parquet_files(rng):
    flat = table(rng)
    for compression, version, checksums in itertools.product(
        ["snappy", "zstd", "none"], ["1.0", "2.0"], [False, True]
    ):
        old = compression == "none" and checksums
        pq.write_table(
            with_nested(flat) if checksums else flat,
            sink := io.BytesIO(),
            compression=compression,
            data_page_version=version,
            write_page_checksum=checksums,
            use_deprecated_int96_timestamps=old,
            store_schema=version == "1.0",
            row_group_size=200,
            data_page_size=200,
            write_batch_size=37,
            dictionary_pagesize_limit=600,
        )
        yield sink.getvalue()


def parquet(path, sound, rng, *, footer):
    """Our decoder must agree with Arrow's."""
    edge = len(sound) - 8 - int.from_bytes(sound[-8:-4], "little")
    span = (edge, len(sound)) if footer else (4, edge)
    path.write_bytes(mutant(sound, rng, *span, resize=False))
    names = [str(name) for name in rng.permutation(["k", "name", "i", "small", "x", "day"])[:3]]
    parts, query = int(rng.integers(1, 4)), rng.integers(4)

    def run():
        frame = mr.read_parquet(path, partitions=parts)
        if query == 0:
            return frame.reduce_by_key(names[0], n=mr.Count()).sort(names[0]).to_arrow()
        return (frame if query == 1 else frame.select(names)).to_arrow()

    by_arrow = outcome(path, run)
    with (
        patch.object(parquet_source, "MIN_INPUT_ROWS", 0),
        patch.object(parquet_split, "MIN_GROUP_ROWS", 0),
    ):
        ours = outcome(path, run)
    assert None in (ours, by_arrow) or ours == by_arrow
    return ours


@kernel
def _decompress(data: Bytes, out: OutBytes) -> bool:
    return snappy.decompress(data, 0, len(data), out, 0, len(out))


def snappy_blocks(rng):
    for text in (*csv_files(rng), bytes(5000), rng.bytes(3000), b"ab" * 40, b"x"):
        yield pa.Codec("snappy").compress(text).to_pybytes(), len(text)


def snappy_block(path, sound, rng):
    """Ours must agree with Arrow's codec."""
    path.write_bytes(data := mutant(sound[0], rng))
    if not _decompress(np.frombuffer(data, np.uint8), out := np.empty(sound[1], np.uint8)):
        return None
    assert pa.Codec("snappy").decompress(data, len(out)).to_pybytes() == out.tobytes()
    return out


def _written(rows, name, **options):
    with tempfile.TemporaryDirectory() as folder:
        write = mr.Frame.write_json if "json" in name else mr.Frame.write_csv
        write(mr.from_arrow(rows), Path(folder, name), **options)
        return Path(folder, name).read_bytes()


def csv_files(rng):
    rows = table(rng)[:40]
    yield (plain := _written(rows, "t.csv"))
    yield _written(rows, "t.csv", delimiter=";").replace(b"\n", b"\r\n")
    yield plain.replace(b'""h', b'\\"h').replace(b'i""', b'i\\"')
    yield b"Sales\n\nday\tv\n9-Mar-24 01:02 PM\t1.234,5\n10-Dec-24 11:00 AM\t.\nTotal\t1.234,5\n"
    yield gzip.compress(plain, mtime=0)


def csv_file(path, sound, rng):
    """No split may change the rows."""
    path.write_bytes(mutant(sound, rng))
    options = {
        "escape": "\\",
        "quote": None,
        "null_values": [".", "", "id1"],
        "date_format": rng.choice(["%d-%b-%y %I:%M %p", "%Y-%m-%d", "%a %B %Y %H%M%S.%f%z"]).item(),
    }
    options = {name: value for name, value in options.items() if rng.random() < 0.3}

    def run(partitions):
        frame = mr.read_csv(path, partitions=partitions, **options)
        return frame.with_options(on_error="skip").to_arrow()

    whole = outcome(path, lambda: run(1))
    with patch.object(fields, "BLOCK_BYTES", int(rng.integers(20, 900))):
        assert outcome(path, lambda: run(int(rng.integers(2, 6)))) == whole
    return whole


def json_files(rng):
    rows = table(rng)
    yield _written(rows[:30], "t.jsonl")
    yield _written(rows[:30], "t.json")
    yield _written(with_nested(rows)[:20], "t.jsonl")
    objects = [{"k": "é😀\t", "i": n, "x": n / 3, "o": {"p": [n, None, True]}} for n in range(9)]
    yield "".join(json.dumps(one, indent=1) for one in objects).encode()


def json_file(path, sound, rng):
    """Our loops and Arrow's parser must agree with Python's."""
    path.write_bytes(mutant(sound, rng))
    everything = rng.random() < 0.4

    def run():
        frame = mr.read_json(path).with_options(on_error="skip")
        return (frame if everything else frame.select("k", "i", "x")).to_arrow()

    with patch.object(json_source, "MIN_COMPILED_BYTES", 0):
        ours = outcome(path, run)
    with patch.object(json_split.JsonSplit, "_by_arrow", return_value=None):
        assert outcome(path, run) == ours
    return ours


def npy_files(rng):
    fields = [("a", "<i4"), ("b", ">f8", (2,)), ("s", "<U3"), ("t", "<M8[ms]")]
    for array in (np.arange(9.0), np.ones((4, 3), order="F"), np.zeros(3, fields), np.ones((0, 2))):
        np.save(sink := io.BytesIO(), array)
        yield sink.getvalue()


def npy_file(path, sound, rng):
    """What is read, NumPy reads too, with as many rows."""
    path.write_bytes(mutant(sound, rng, resize=rng.random() < 0.3))
    if (found := outcome(path, lambda: mr.read_numpy(path, partitions=2).to_arrow())) is not None:
        assert mr.read_numpy(path).count() == len(np.atleast_1d(np.load(path)))
    return found


def arrow_files(rng):
    rows = with_nested(table(rng))[:12]
    for new, codec in itertools.product([pa.ipc.new_file, pa.ipc.new_stream], [None, "lz4"]):
        options = pa.ipc.IpcWriteOptions(compression=codec)
        with new(sink := io.BytesIO(), rows.schema, options=options) as writer:
            writer.write_table(rows, 7)
        yield sink.getvalue()


def arrow_file(path, sound, rng):
    path.write_bytes(mutant(sound, rng, resize=rng.random() < 0.1))
    return outcome(path, lambda: mr.read_arrow(path, partitions=2).to_arrow())


TARGETS = {
    "pages": (parquet_files, lambda *given: parquet(*given, footer=False)),
    "footers": (parquet_files, lambda *given: parquet(*given, footer=True)),
    "snappy": (snappy_blocks, snappy_block),
    "csv": (csv_files, csv_file),
    "json": (json_files, json_file),
    "npy": (npy_files, npy_file),
    "arrow": (arrow_files, arrow_file),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--mutants", type=int, default=10**12)
    parser.add_argument("--seed", type=int, default=0, help="of the first mutant")
    args = parser.parse_args()
    mr.init(workers=0)
    warnings.simplefilter("ignore")
    make, check = TARGETS[args.target]
    files, counts = list(make(np.random.default_rng(0))), Counter()
    print(folder := tempfile.mkdtemp(prefix="mrframe-fuzz-"), flush=True)
    deadline = time.monotonic() + args.seconds
    for seed in range(args.seed, args.seed + args.mutants):
        path, rng = Path(folder, f"mutant-{seed}"), np.random.default_rng(seed)
        try:
            counts["refused" if check(path, files[seed % len(files)], rng) is None else "read"] += 1
            path.unlink()
        except Exception as error:
            counts["failed"] += 1
            print(f"seed {seed}: {error!r}"[:400], flush=True)
        if time.monotonic() > deadline:
            break
    print(json.dumps(counts))
    if counts["failed"]:
        raise SystemExit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
