"""The commands on files as people save them."""

import gzip
import io
import json
import unicodedata
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

CLEAN = "day,shop,amount\n2024-01-31,Café,1234.5\n2024-01-31,Café,2\n2024-02-01,,3\n"
STATS = "stats in.csv --column amount --by day --by shop"


@pytest.fixture
def on(run, tmp_path):
    def on(content, line=STATS):
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / line.split()[1]).write_bytes(data)
        return run(line)

    return on


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("Café", " Cafe\u0301\xa0", 1),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",,", ',"",'),
        CLEAN.replace("1234.5", '"1,234.5"').replace(",2\n", ",02\n"),
        CLEAN.replace("day,shop,amount", "DAY , Shop,Amount"),
        "amount;shop;day\n1.234,5;Café;31.01.2024\n2;Café;31 Jan 2024\n3;;01.02.2024\n",
        CLEAN.encode("cp1252"),
        CLEAN + "Total,,1239.5\n",
    ],
)
def test_stats_gives_the_clean_files_result(on, content):
    assert "2024-01-31,Café,2,618.25," in on(CLEAN)[1]
    assert on(content)[:2] == on(CLEAN)[:2]


@pytest.mark.parametrize(
    ("content", "message", "flags"),
    [
        (CLEAN.partition("\n")[2], "has no header", "--names day,shop,amount"),
        (
            CLEAN + "2024-02-01,,about 4\n",
            "line 5: column 'amount' needs numbers",
            "--on-error skip",
        ),
        (CLEAN + "Total,,9\n", "looks like a totals row", "--totals"),
        (CLEAN.encode("cp850"), "give the --encoding, or", "--encoding cp850"),
    ],
)
def test_stats_names_the_cause_and_a_flag_settles_it(on, content, message, flags):
    assert message in on(content)[2]
    assert on(content, f"{STATS} {flags}")[:2] == on(CLEAN)[:2]


def test_booleans_add_up_and_numbers_are_not_ranked_as_text_in_silence(on):
    assert on("v\ntrue\nfalse\n", "aggregate in --agg any:v --agg sum:v")[1].endswith("true,1\n")
    assert on("v\n10\n9\n", "aggregate in --agg min:v") == (0, "min_v\n9\n", "")
    warning = on("v\n10\n9\noops\n", "aggregate in --agg min:v")[2]
    assert "ranked as text" in warning and "line 4 has 'oops'" in warning


def test_dates_are_never_guessed(on):
    content = "day,shop,amount\n01/02/2024,a,1\n"
    assert on(content)[::2] == (1, on(content)[2]) and "give --date-order" in on(content)[2]
    assert "2024-02-01,a" in on(content, f"{STATS} --date-order dmy")[1]


def test_keys_are_trimmed_and_in_nfc_unless_raw(on):
    text = f"é {unicodedata.normalize('NFD', 'é')}"
    assert on(text.encode("utf-16"), "wordcount in")[1] == "word,count\né,2\n"
    assert on(text, "wordcount in --raw-keys")[1].count(",1\n") == 2
    line = "aggregate in --by k --agg sum:V"
    assert on("k,v\na,1\n a,02\n", line)[1] == "k,sum_V\na,3\n"
    assert on("k,v\na,1\n a,02\n", f"{line} --raw-keys")[1] == "k,sum_V\n a,2\na,1\n"
    assert "'A.' and 'a' in column 'k' are counted apart" in on("k,v\na,1\nA.,2\n", line)[2]


def test_the_format_comes_from_the_extension_or_the_content(run, on, tmp_path, monkeypatch):
    expected, lines = run("stats t.parquet --column v"), b'{"v": 0.0}\n{"v": 4}\n'
    assert on(gzip.compress(lines), "stats in.JSONL.GZ --column v") == expected
    assert on(b'[{"v": 0.0}, {"v": 4}]', "stats in --column v") == expected
    feather.write_feather(pq.read_table(tmp_path / "t.parquet"), tmp_path / "arrow")
    np.save(tmp_path / "a.npy", [0.0, 4.0])
    assert run("stats arrow --column v") == run("stats a.npy --column value") == expected
    for data in (lines, b"v\n0.0\n4\n", (tmp_path / "t.parquet").read_bytes()):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
        assert run("stats - --column v") == expected
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"k,v\na,1\n\x1b[2J\n")))
    assert run("stats - --column v")[2] == (
        "mrframe: standard input, line 3: 1 field, not 2: '\\x1b[2J'\n"
    )
    assert "give files of one kind" in run("stats t.csv t.parquet --column v")[2]
    assert "--delimiter does not apply" in run("stats t.parquet --column v --delimiter ;")[2]


def test_outputs(run, on, tmp_path):
    assert run("wordcount a.txt --top 1 --output o.parquet") == (0, "", "")
    assert "give --overwrite" in run("wordcount a.txt --output o.parquet")[2]
    assert pq.read_table(tmp_path / "o.parquet").to_pylist() == [{"word": "b", "count": 2}]
    assert run("wordcount a.txt --top 2 --output o.parquet --overwrite")[0] == 0
    assert pq.read_table(tmp_path / "o.parquet").num_rows == 2
    assert "cannot be written" in run("wordcount a.txt --output o.xlsx")[2]
    assert "would be compressed" in run("wordcount a.txt --output o.gz --format table")[2]
    assert run("wordcount a.txt --output plain")[0] == 0
    assert (tmp_path / "plain").read_text() == run("wordcount a.txt")[1]
    assert on("=1+1", "wordcount in --spreadsheet")[1] == "\ufeffword,count\n'=1+1,1\n"
    on("k,v\na,1\nbroken\n", "stats in --column v --on-error skip --bad-records bad.jsonl")
    assert json.loads((tmp_path / "bad.jsonl").read_text())["text"] == "broken"


def test_a_histogram_is_drawn(run, tmp_path):
    from matplotlib.image import imread

    assert run("histogram t.parquet --column v --bins 2 --range 0 10 --plot h.png")[0] == 0
    picture = imread(tmp_path / "h.png")
    row = picture[len(picture) // 2]
    blue = row[:, 2] - row[:, 0] > 0.3
    assert blue[len(row) // 4] and not blue[len(row) * 3 // 4]  # only the first bin has values
    assert "exists" in run("histogram t.parquet --column v --plot h.png")[2]


def test_the_flags_for_other_dialects(on):
    content = 'k,d,v\n"a \\"b\\"",9-Mar-24,1.5\n"a \\"b\\"",10-Dec-24,.\n'
    line = "aggregate in.csv --by k --agg mean:v --agg max:d --agg median:d"
    for flag in ("--escape \\", "--date-format %d-%b-%y", "--null-values ."):
        status, _, message = on(content, line)
        assert status == 1 and flag.split()[0] in message, message
        line += f" {flag}"
    assert on(content, line) == (
        0,
        'k,mean_v,max_d,median_d\n"a ""b""",1.5,2024-12-10,2024-07-25 00:00:00\n',
        "",
    )


def test_uuids_and_ordered_categories_as_keys(run, tmp_path):
    ids = [uuid.UUID(int=2**127), uuid.UUID(int=10)]
    level = pa.DictionaryArray.from_arrays([1, 0], ["low ", "high"], ordered=True)
    table = pa.table({"id": pa.array([id_.bytes for id_ in ids], pa.uuid()), "level": level})
    pq.write_table(table, tmp_path / "u.parquet", store_schema=True)
    pq.write_table(table.select(["id"]), tmp_path / "bare.parquet", store_schema=False)
    for name in ("u", "bare"):
        assert (
            run(f"aggregate {name}.parquet --by id --agg count")[1]
            == f"id,count\n{ids[1]},1\n{ids[0]},1\n"
        )
        assert str(ids[0]) in run(f"aggregate {name}.parquet --by id --agg count --format table")[1]
    assert (
        run("aggregate u.parquet --by level --agg max:id")[1]
        == f"level,max_id\nlow,{ids[1]}\nhigh,{ids[0]}\n"
    )
    assert (
        run("aggregate u.parquet --agg max:level --agg min:id")[1]
        == f"max_level,min_id\nhigh,{ids[1]}\n"
    )
