"""`null_values`, `escape` and `date_format`, and the messages that name them."""

import csv
import io
import re
from datetime import UTC, date, datetime

import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mrframe as mr
from mrframe.io.csv import fields
from tests.support import rows

pytestmark = pytest.mark.usefixtures("in_process")


def test_null_values(saved):
    path = saved("d,v\na,1.5\nb,.\n")
    with pytest.raises(mr.UsageError, match=r"line 3 has '\.' in column 'v'.* null_values="):
        mr.read_csv(path).reduce(m=mr.Mean("v"))
    with pytest.raises(mr.InputError, match=r"line 3: .* null_values="):
        mr.read_csv(path, types={"v": float}).to_arrow()
    assert mr.read_csv(path, null_values=["."]).reduce(m=mr.Mean("v")) == {"m": 1.5}
    path = saved('k,v,d\nnone, -999 ,"none"\nnone2,-9999,2024-01-02\nnone,none,none\n"",NA,\n')
    assert mr.read_csv(path, null_values=["none", "-999"]).to_arrow().to_pydict() == {
        "k": [None, "none2", None, ""],
        "v": [None, -9999, None, None],
        "d": [None, date(2024, 1, 2), None, None],
    }
    assert rows(mr.read_csv(saved("a,gone\nb,2\nc,3\n"), null_values="gone"))[0] == ("a", None)


@pytest.mark.parametrize("above", ["", "k,v\n", "k,v\n" + "plain,2\n" * 200])
def test_the_message_names_escape(saved, above):
    path = saved(above + r'"a \"b\", c",1' + "\n")
    with pytest.raises(mr.InputError, match="escape="):
        mr.read_csv(path).to_arrow()
    assert rows(mr.read_csv(path, escape="\\"))[0] == ('a "b", c', 1)


def test_an_escape_is_text_outside_quotes_and_before_other_characters(saved):
    path = saved("\n".join([r'"k \"1\"",v', r"C:\\a\,1", r'"\n\\ ""x""",2']))
    assert mr.read_csv(path, escape="\\").to_arrow().to_pydict() == {
        'k "1"': ["C:\\\\a\\", '\\n\\ "x"'],
        "v": [1, 2],
    }


@given(
    values=st.lists(st.text('a"\\,\n', max_size=6).map("x{}".format), min_size=1, max_size=20),
    quote=st.sampled_from(['"', None]),
    partitions=st.integers(1, 9),
    block=st.integers(1, 60),
)
def test_escapes_as_pythons_module_writes_them(tmp_path_factory, values, quote, partitions, block):
    records = [(value, number, value[::-1]) for number, value in enumerate(values)]
    quoting = csv.QUOTE_ALL if quote else csv.QUOTE_NONE
    dialect = {"doublequote": False, "quotechar": quote, "quoting": quoting, "lineterminator": "\n"}
    csv.writer(text := io.StringIO(), escapechar="\\", **dialect).writerows([[*"abc"], *records])
    (path := tmp_path_factory.mktemp("csv") / "t").write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fields, "BLOCK_BYTES", block)
        table = mr.read_csv(path, escape="\\", quote=quote, partitions=partitions).to_arrow()
    assert [tuple(row.values()) for row in table.to_pylist()] == records


@pytest.mark.parametrize("rest", ["", "b\t2\n", "b\t2\n" * 300])
@pytest.mark.parametrize("above", ["", "k\tv\n", "k\tv\na\t1\n"])
def test_the_message_names_no_quote(saved, above, rest):
    path = saved(f'{above}"open\t1\n{rest}', "t.tsv")
    with pytest.raises(mr.InputError, match="quote=None"):
        mr.read_csv(path).to_arrow()
    assert ('"open', 1) in rows(mr.read_csv(path, quote=None))


ORDERED = {
    "max": lambda f: f.reduce(m=mr.Max("d")),
    "composed": lambda f: f.reduce(m=mr.compose(mr.Min(), mr.Max()).on("d")),
    "argmin": lambda f: f.reduce_by_key("v", m=mr.ArgMin("d", "v")).count(),
    "sort": lambda f: f.reduce_by_key("d", n=mr.Count()).sort("d").count(),
    "top": lambda f: f.rename({"d": "e"}).sort("e").limit(1).count(),
    "filter": lambda f: f.filter(mr.col("d") > mr.col("d")).count(),
    "groups": lambda f: f.map_groups("v", lambda group: group, order_by="d").count(),
}


@pytest.mark.parametrize("query", ORDERED)
def test_dates_that_are_ordered_as_text_are_said(saved, query):
    path = saved("d,v\n9-Mar-24,1\n10-Dec-24,2\n")
    assert mr.read_csv(path).reduce_by_key("d", v=mr.Max("v")).count() == 2
    with pytest.warns(mr.InputWarning, match="'9-Mar-24' .* is text.* date_format="):
        ORDERED[query](mr.read_csv(path))
    ORDERED[query](dated := mr.read_csv(path, date_format="%d-%b-%y"))
    assert dated.reduce(m=mr.Max("d")) == {"m": date(2024, 12, 10)}
    ORDERED[query](mr.read_csv(path, types={"d": str}))
    for text in ("2024-03-09 or so", "1.2.10", "40-47-84", "12 Main 1234", "Mark 12"):
        ORDERED[query](mr.read_csv(saved(f"d,v\n{text},1\n")))
    for text in ("Mar-24", "March 2024", "09.03.24", "3/9/24 10:00", "Sat, Mar 9, 24", "09MAR2024"):
        with pytest.warns(mr.InputWarning, match="date_format="):
            ORDERED[query](mr.read_csv(saved(f'd,v\n"{text}",1\n')))


def test_no_guess_overrules_a_date_format(saved):
    path, form = saved("d\n01/02/2024\n13/02/2024\n"), "%m/%d/%Y"
    assert rows(mr.read_csv(path, date_format=form)) == [("01/02/2024",), ("13/02/2024",)]
    with pytest.raises(mr.InputError, match="line 3: column 'd' needs date32"):
        mr.read_csv(path, date_format=form, types={"d": "date"}).to_arrow()


@given(
    moments=st.lists(st.datetimes(datetime(1000, 1, 1), timezones=st.just(UTC)), min_size=1),
    form=st.sampled_from(
        [
            "%d-%b-%y",
            "%Y%m%d",
            "%m/%d/%y %I:%M %p",
            "%a, %d %B %Y %H:%M:%S.%f %z",
            "%b %Y",
            "%y%m%d%H%%",
        ]
    ),
)
def test_a_date_format_means_what_it_does_to_python(tmp_path_factory, moments, form):
    texts = [moment.strftime(form) for moment in moments]
    (path := tmp_path_factory.mktemp("csv") / "t").write_text("\n".join(["d", *texts]))
    meant = [datetime.strptime(text, form) for text in texts]
    meant = meant if "%H" in form or "%I" in form else [moment.date() for moment in meant]
    assert mr.read_csv(path, date_format=form, delimiter="|").records("d").collect() == meant


def test_a_date_format_leaves_other_columns_and_impossible_dates_alone(saved):
    path = saved("a,b,c,n\n01/02/24,30/02/24,2024-01-05,7\n")
    assert rows(mr.read_csv(path, date_format="%d/%m/%y")) == [
        (date(2024, 2, 1), "30/02/24", date(2024, 1, 5), 7)
    ]
    with pytest.raises(mr.InputError, match="column 'b' needs date32"):
        mr.read_csv(path, date_format="%d/%m/%y", types={"b": "date"}).to_arrow()


@pytest.mark.parametrize(
    ("values", "total"),
    [(["$1250.50", "45%", "(15.75)", "-$1,000"], 279.75), (["1.250,50 €", "−0,5 €"], 1250)],
)
def test_the_message_shows_how_to_convert_money(saved, values, total):
    frame = mr.read_csv(saved("k;v\n" + "".join(f"a;{value}\n" for value in values)))
    with pytest.raises(mr.UsageError, match=re.escape(f"has {values[0]!r} in column 'v'")) as error:
        frame.reduce(s=mr.Sum("v"))
    expression = eval(str(error.value).partition(", by ")[2], {"pc": pc, "mr": mr})
    assert frame.with_columns(v=expression).reduce(s=mr.Sum("v")) == {"s": total}
