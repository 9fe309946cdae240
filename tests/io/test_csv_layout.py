"""Each way that people save a table gives its clean twin's rows, or says what is in doubt."""

import bz2
import gzip
from contextlib import nullcontext

import pytest

import mrframe as mr
from mrframe.io.csv import fields, source
from tests.support import rows

pytestmark = pytest.mark.usefixtures("in_process")

CLEAN = "k,v,n\ncafé,1.5,1\nb,2.25,2\ncafé,-3,4\n"
TWIN = {"k": ["café", "b", "café"], "v": [1.5, 2.25, -3], "n": [1, 2, 4]}
FORMS = {
    "byte order mark": "\ufeff" + CLEAN,
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 unmarked": CLEAN.encode("utf-16-le"),
    "gzip": gzip.compress(CLEAN.encode("utf-8-sig")),
    "bzip2": bz2.compress(CLEAN.encode()),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1).replace("1\n", "1\r").rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "sep line": "sep=:\n" + CLEAN.replace(",", ":"),
    "title": "Sales\n" + CLEAN,
    "title with a comma": "Sales, 2024\n\n" + CLEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "details": "Account;12\nFrom;May\nTo;June\nBy;me\nAt;home\n\n" + CLEAN.replace(",", ";"),
    "comments": "# a, b, c\n# d\n" + CLEAN,
    "blank rows": "\n \n" + CLEAN.replace("\n", "\n\n  \n,,\n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "trailing separator above": CLEAN.replace("\n", ",,\n", 1),
    "spaces": CLEAN.replace(",", " , ").replace("café ", ' "café" ').replace("b ", "b"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_the_clean_rows(saved, form):
    for partitions in (1, 7):
        assert mr.read_csv(saved(FORMS[form]), partitions=partitions).to_arrow().to_pydict() == TWIN


def test_windows_1252_is_read_with_a_warning_and_other_encodings_are_asked_for(saved):
    late = ("k,v\n" + "a,1\n" * 40_000 + "l’été,2\n").encode("cp1252")
    with pytest.warns(mr.InputWarning, match="read as Windows-1252"):
        counts = mr.read_csv(saved(late), partitions=2).reduce_by_key("k", n=mr.Count())
        assert rows(counts) == [("a", 40_000), ("l’été", 1)]
    for text, encoding in [("Москва", "cp1251"), ("東京", "shift_jis"), ("Biały", "cp1250")]:
        path = saved(f"k,v\n{text},1\n".encode(encoding))
        with pytest.raises(mr.InputError, match=r"line 2: byte .* give the encoding="):
            rows(mr.read_csv(path))
        assert rows(mr.read_csv(path, encoding=encoding)) == [(text, 1)]


@pytest.mark.parametrize(
    ("content", "meant"),
    [
        ("x\t1\ny\t2\n", {"column0": ["x", "y"], "column1": [1, 2]}),
        ("x,-\ny,2\nz,3\n", {"column0": [*"xyz"], "column1": ["-", "2", "3"]}),
        ("k,2024,all\na,1,1\n", {"k": ["a"], "2024": [1], "all": [1]}),
        ("1\n2\n", {"column0": [1, 2]}),
        ("name,city\nAl,Rome\n", {"name": ["Al"], "city": ["Rome"]}),
        (",v\n0,a\n1,b\n", {"column0": [0, 1], "v": ["a", "b"]}),
        ("# of,b\nx,y\nz,w\n", {"# of": ["x", "z"], "b": ["y", "w"]}),
        ('"a\nb",5" c\n1,2\n', {"a\nb": [1], '5" c': [2]}),
        ("a,b\n", {"a": [], "b": []}),
        ("a,b\n1,\n2,\n", {"a": [1, 2], "b": [None, None]}),
        ('a;b\n1;""\n2;\n3;x\n', {"a": [1, 2, 3], "b": ["", None, "x"]}),
        ("note\nthis; that\nplain\nother\n", {"note": ["this; that", "plain", "other"]}),
        ("a,b\nx,\ny,\nz,p\n", {"a": [*"xyz"], "b": [None, None, "p"]}),
        ("", {}),
    ],
)
def test_headers_and_sparse_tables(saved, content, meant):
    assert mr.read_csv(saved(content)).to_arrow().to_pydict() == meant


@pytest.mark.parametrize(
    ("content", "options", "meant"),
    [
        ("x;1,5\ny;2,5\n", {"delimiter": ";"}, [("x", 1.5), ("y", 2.5)]),
        ("v\n1,5\n2,5\n", {"delimiter": ";"}, [(1.5,), (2.5,)]),
        ("k,2023,2024\na,1,2\n", {"header": True}, [("a", 1, 2)]),
        ("k,1,all\na,2,3\n", {"header": True}, [("a", 2, 3)]),
        ("x,1,oops\ny,2,3\n", {"header": False}, [("x", 1, "oops"), ("y", 2, "3")]),
        ("k,2023\na,1\n", {"header": True}, [("a", 1)]),
        ("a,x\nb,y\na,z\n", {"header": False}, [("a", "x"), ("a", "z"), ("b", "y")]),
        (
            "People\nname,city\nAl,Rome\nBo,Oslo\n",
            {"skip_rows": 1},
            [("Al", "Rome"), ("Bo", "Oslo")],
        ),
        ("x,\ny,2\n", {"header": False}, [("x", None), ("y", 2)]),
        ('k\tv\n"Hi" he said\t1\n', {"quote": None}, [('"Hi" he said', 1)]),
        ("k,k\n1,2\n", {"names": ["a", "b"]}, [(1, 2)]),
    ],
)
def test_a_doubt_names_the_option_that_settles_it(saved, content, options, meant):
    with pytest.raises(mr.InputError, match=f"{next(iter(options))}="):
        rows(mr.read_csv(saved(content)))
    assert rows(mr.read_csv(saved(content), **options)) == meant


def test_names_do_not_settle_a_first_line_of_words_and_numbers(saved):
    with pytest.raises(mr.InputError, match="give header="):
        mr.read_csv(saved("k,1,all\na,2,3\n"), names=["a", "b", "c"])


def test_row_names_as_r_writes_them(saved):
    assert rows(mr.read_csv(saved('"x"\n"1",5\n"2",6\n'))) == [(1, 5), (2, 6)]
    frame = mr.read_csv(saved('"mpg" "cyl"\n"Mazda RX4" 21 6\n"Valiant" 18.1 6\n'), delimiter=" ")
    assert frame.schema.names == ["column0", "mpg", "cyl"] and "row names" in frame.explain()
    assert rows(frame) == [("Mazda RX4", 21, 6), ("Valiant", 18.1, 6)]
    path = saved("a,b\nx,oops,3\ny,5,6\nz,8,9\n")  # or is it the last name that is missing?
    with pytest.warns(mr.InputWarning, match="line 1 has a name fewer .* names="):
        assert mr.read_csv(path).records("b").collect() == [3, 6, 9]
    assert mr.read_csv(path, names=[*"abc"]).records("c").collect() == [3, 6, 9]
    with pytest.raises(mr.InputError):  # a short first row is no header
        mr.read_csv(saved("1,bob\n2,al,x\n3,cy,y\n"), names=[*"abc"]).to_arrow()


@pytest.mark.parametrize(
    ("content", "header", "warns"),
    [
        ("shop,1,2\na,5,6\nb,7,8\n", False, True),
        ("size,36,37,38\na,5,6,1\n", False, True),
        ("0,1,2\n5,6,1\n", False, True),
        ("1,2\n3,4\n", False, False),
        ("0,1\n0,2\n1,2\n", False, False),
        ("1,a\n1.2.3,b\n1.2.4,c\n", False, False),
        ("a,1,2\nb,5,6\na,7,8\n", False, False),
        ("a,5,6\nb,7,8\n", False, False),
        ("id,1,2\n10,5,6\n", True, False),
        ("shop,1,2\na,2024-01-05,true\n", True, False),
        ("shop,7,all\na,2,3\nb,4,5\n", True, True),
        ("shop,7\na,true\nb,false\n", True, True),
    ],
)
def test_a_first_row_of_numbers(saved, content, header, warns):
    path, lines = saved(content), content.count("\n")
    with pytest.warns(mr.InputWarning, match="header=") if warns else nullcontext():
        assert mr.read_csv(path).count() == lines - header
    assert mr.read_csv(path, header=not header).count() == lines - (not header)


def test_a_folder_that_has_drifted(saved, tmp_path):
    saved("k,v\na,1\n", "1.csv"), saved(" V ;K;new\n2,5;b;x\n", "2.csv"), saved("", "3.csv")
    frame = mr.read_csv(tmp_path)
    assert rows(frame.select("k", "v")) == [("a", 1), ("b", 2.5)]
    with pytest.warns(mr.InputWarning, match="1.csv has no column 'new'"):
        assert frame.records("new").collect() == [None, "x"]
    saved("p,q\n1,2\n", "4.csv")
    with pytest.raises(mr.InputError, match=r"4.csv has the columns p, q"):
        frame.to_arrow()


@pytest.mark.parametrize("block", [7, 1000])
def test_a_totals_row(saved, monkeypatch, block):
    monkeypatch.setattr(fields, "BLOCK_BYTES", block)
    path = saved(CLEAN + "Grand total,0.75,7\n" + ",,\n" * 9)
    for partitions in range(1, 20):
        with pytest.warns(mr.InputWarning, match="line 5 holds totals, and was left out"):
            assert mr.read_csv(path, partitions=partitions).to_arrow().to_pydict() == TWIN
    assert len(rows(mr.read_csv(path, totals=False))) == 4
    for last in ("Total,10,3\n", ",0.75,7\n", "Mean,0.25,2\n"):  # the first is an oil company
        with pytest.warns(mr.InputWarning, match="line 5 looks like a totals row.*totals="):
            assert len(rows(mr.read_csv(saved(CLEAN + last)))) == 4
        assert mr.read_csv(path, totals=True, partitions=9).to_arrow().to_pydict() == TWIN


def test_explain_shows_what_was_detected(saved):
    text = mr.read_csv(saved("Report\n\nd;v\n31.01.2024;1,5\n".encode("utf-16"))).explain()
    for part in ("utf-16-le", "delimiter ';'", "starts at line 3", "day first", "decimal comma"):
        assert part in text


@pytest.mark.parametrize(
    "options",
    [
        {"delimiter": "::"},
        {"header": 0},
        {"names": "ab"},
        {"types": {"v": "number"}},
        {"types": {"w": int}},
        {"decimal": ";"},
        {"date_order": "ymd"},
        {"encoding": "hex"},
        {"skip_rows": -1},
        {"null_values": [0]},
        {"escape": "ab"},
        {"date_format": "%d %Q %Y"},
        {"date_format": "%H:%M"},
        {"filesystem": "s3"},
    ],
)
def test_a_bad_option_is_refused(saved, options):
    with pytest.raises(mr.UsageError):
        mr.read_csv(saved(CLEAN), **options)


def test_files_that_start_alike_share_a_layout_and_others_keep_their_own(saved, monkeypatch):
    odd = {
        5: "v,k\n1,a\n",
        21: "k,v\na,0,\na,1,\n",
        22: "k;v\na;1\n",
        43: "Title\n\nk,v\na,1\n",
        57: 'k,v\n"a,b",1\n',
        78: "k,v\na,0.5\n",
        79: "k,v\n",
    }
    for number in range(160):
        folder = saved(odd.get(number, "k,v\na,1\n"), f"many/{number:03}.csv").parent
    detected, detect = [], source.detect
    monkeypatch.setattr(source, "detect", lambda *given: detected.append(1) or detect(*given))
    totals = mr.read_csv(folder).reduce_by_key("k", v=mr.Sum("v")).to_arrow().to_pydict()
    assert dict(zip(*totals.values(), strict=True)) == {"a": 157.5, "a,b": 1}
    assert len(detected) < 30
