"""Records, quotes and splits, against Python's `csv`."""

import csv
import gzip
import io
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mrframe as mr
from mrframe.io import blocks
from mrframe.io.csv import fields, headers, sample
from tests.support import examples, rows

pytestmark = pytest.mark.usefixtures("in_process")

TEXT = st.text('ab é語😀,;|\t"\r\n', max_size=8).map("x{}".format)
KINDS = [
    TEXT,
    TEXT.map(lambda text: text[::-1]),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_nan=False),
    st.dates(),
    st.datetimes(),
]


@st.composite
def tables(draw):
    """The first column is whole numbers, so that the header and the delimiter can be detected."""
    kinds = [st.integers(0, 99), *draw(st.lists(st.sampled_from(KINDS), min_size=1, max_size=4))]
    records = draw(st.lists(st.tuples(*kinds), min_size=1, max_size=30))
    return [f"c{i}" for i in range(len(kinds))], records


@settings(max_examples=examples(200))
@given(
    table=tables(),
    delimiter=st.sampled_from(",;\t|"),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    encoding=st.sampled_from(["utf-8", "utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"]),
    title=st.sampled_from(["", "Report\n\n", "# one\n# two\n"]),
    zipped=st.sampled_from([False, False, False, True]),
    partitions=st.integers(1, 12),
    block=st.integers(1, 300),
)
def test_random_tables_in_random_dialects_at_random_splits(
    tmp_path_factory, table, delimiter, end, quoting, encoding, title, zipped, partitions, block
):
    (names, records), lines = table, []
    for record in [names, *records]:
        csv.writer(line := io.StringIO(), delimiter=delimiter, quoting=quoting).writerow(record)
        lines.append(line.getvalue().removesuffix("\r\n"))
    text = end.join(lines) + end * (block % 3)
    data = (title + text).encode(encoding)
    (path := tmp_path_factory.mktemp("csv") / "t").write_bytes(
        gzip.compress(data) if zipped else data
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fields, "BLOCK_BYTES", block)
        options = {"partitions": partitions, "encoding": encoding, "decimal": "."}
        typed = mr.read_csv(path, **options).to_arrow()
        plain = mr.read_csv(path, types=dict.fromkeys(names, str), **options).to_arrow()
    assert [tuple(row.values()) for row in typed.to_pylist()] == records
    oracle = csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter)
    assert plain.to_pylist() == list(oracle)


@given(
    body=st.text('a1,"\n\r ', max_size=60), partitions=st.integers(2, 9), block=st.integers(1, 30)
)
@settings(max_examples=examples(200))
def test_no_split_changes_what_a_broken_file_gives(tmp_path_factory, body, partitions, block):
    (path := tmp_path_factory.mktemp("csv") / "t").write_bytes(b"k,v\n" + body.encode())

    def read(partitions):
        frame = mr.read_csv(path, delimiter=",", header=True, skip_rows=0, partitions=partitions)
        with warnings.catch_warnings(record=True, action="always") as caught:
            table = frame.with_options(on_error="skip").to_arrow()
        bad = [(record.line, record.text) for record in mr.last_report().bad_records]
        return table, bad, [str(warning.message) for warning in caught]

    whole = read(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fields, "BLOCK_BYTES", block)
        assert read(partitions) == whole


@pytest.mark.parametrize("block", [1, 1000])
def test_no_split_changes_a_quoted_line_end(saved, monkeypatch, block):
    monkeypatch.setattr(fields, "BLOCK_BYTES", block)
    path = saved(content := 'k,v\n"x\ny,9\nz",1\nw 5",2\n"x\ny,9\nz",3\n')
    for partitions in range(1, len(content) + 1):
        frame = mr.read_csv(path, partitions=partitions).reduce_by_key("k", v=mr.Sum("v"))
        assert rows(frame) == [('w 5"', 2), ("x\ny,9\nz", 4)]


def test_one_file_with_quoted_line_ends_is_still_shared(saved, monkeypatch):
    monkeypatch.setattr(fields, "BLOCK_BYTES", 1000)
    frame = mr.read_csv(saved("k,v\n" + ('"' + "a\n" * 20 + '",1\n') * 999), partitions=4)
    sizes = frame.records().map_partitions(lambda part: [len(list(part))]).collect()
    assert sum(sizes) == 999 and min(sizes) > 200 and mr.last_report().retries


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("k,v\na,1\nbroken\na,2\n", "t.csv, line 3: 1 field, not 2: 'broken'"),
        ("k,v\r\na,1\r\n\r\nb,1,5\r\n", "line 4: 3 fields, not 2"),
        ("k,v,note\na,1,x\nb,1,5,\n", "line 3: 4 fields, not 3"),
        ("k,v\na,1,2\na,3,4\n", "line 2: 3 fields, not 2"),
        ('k,v\na,1\nb,"2\nc,3\n', "line 3: a quote never closes"),
        ('k,v\na,1\n"b,2\nc,3\n"d",4\n', "line 3: a quote never closes, or text follows"),
        (b"k,v\n\xc3\xa9,1\n\xe9,2\n", r"line 3: byte 0xe9 is not UTF-8; give the encoding="),
        ('k,"v\na,1\nb,2\n', "never closes in or above its header"),
        ("k,k\n1,2\n", "two columns of one name"),
        (b"PK\x03\x04...", "a zip archive or a workbook"),
    ],
)
def test_a_malformed_file_is_an_error(saved, content, message):
    for partitions in (1, 5):
        with pytest.raises(mr.InputError, match=message):
            mr.read_csv(saved(content), partitions=partitions).to_arrow()


def test_a_record_has_a_limit(saved, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_RECORD_BYTES", 1 << 20)
    for module in (headers, sample):
        monkeypatch.setattr(module, "SAMPLE_RECORDS", 8)
    long = "y" * 900_000
    assert rows(mr.read_csv(saved(f'k,v\n"{long}",1\nb,2\n'))) == [("b", 2), (long, 1)]
    path = saved('k,v\na,1\nb,2\n"open,3\n' + "c,4\n" * 300_000)
    for partitions in (1, 3):
        with pytest.raises(
            mr.InputError, match=r"line 4: a record .* never closes.* limit of 1 MiB"
        ):
            mr.read_csv(path, partitions=partitions).to_arrow()


@pytest.mark.parametrize(
    ("first", "again", "encoding"),
    [
        ("k,v", "k,v", "utf-8"),
        ('"k, ""x""",v', '"k, ""x""",v', "utf-8-sig"),
        ("k,v", '"K", v ', "utf-8"),
        ("é\xa0,v,", "é\xa0,v,", "cp1252"),
        ("k,v", "k,v", "utf-16"),
    ],
)
def test_files_joined_end_to_end_are_their_clean_twin(saved, monkeypatch, first, again, encoding):
    files = [f"{first}\nk,1\n", f"{again}\n", "", f"{again}\r\nb,2\r\n", f"{again}\nv,3\n", again]
    path = saved(b"".join(file.encode(encoding) for file in files))
    options = {"encoding": encoding} if encoding == "cp1252" else {}
    for partitions, block in [(1, 1000), (1, 1), (3, 9), (7, 1000), (60, 4)]:
        monkeypatch.setattr(fields, "BLOCK_BYTES", block)
        frame = mr.read_csv(path, partitions=partitions, **options)
        assert frame.reduce(n=mr.Count()) == {"n": 3}
        assert rows(frame) == [("b", 2), ("k", 1), ("v", 3)]


def test_a_repeated_header_that_is_in_doubt_is_named(saved):
    early = "k,v\n" + "a,b\n" * 200
    for partitions in (1, 5):
        frame = mr.read_csv(path := saved(early + "k,v\nk,k\n"), partitions=partitions)
        with pytest.raises(mr.InputError, match="line 202: the header is repeated"):
            frame.reduce(n=mr.Count())
        assert frame.with_options(on_error="skip").reduce(n=mr.Count()) == {"n": 201}
        as_data = mr.read_csv(path, names=["k", "v"], skip_rows=1, header=False)
        assert as_data.reduce(n=mr.Count()) == {"n": 202}
        with pytest.raises(mr.InputError, match="line 202 repeats the header in another order"):
            frame = mr.read_csv(saved(early + "v,k\nb,a\n"), partitions=partitions)
            frame.with_options(on_error="skip").reduce(n=mr.Count())
    for content in ("word\na\nword\n", "0,1\n1,0\n0,1\n"):
        with pytest.warns(mr.InputWarning, match="repeats its header in a row, which was read as"):
            assert mr.read_csv(saved(content), header=True).reduce(n=mr.Count()) == {"n": 2}


def test_files_with_no_header_lose_their_byte_order_marks_when_joined(saved):
    assert rows(mr.read_csv(saved('\ufeff"a",1\n' * 2))) == [("a", 1), ("a", 1)]
