"""Random queries give the same rows with the optimizer, without it, and in DuckDB."""

import random
from decimal import Decimal

import duckdb
import pytest

import mrframe as mr
from mrframe.execution import join_sides
from mrframe.io.parquet import source, split
from tests import random_queries
from tests.support import examples, rows

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture(autouse=True)
def however_small(monkeypatch):
    monkeypatch.setattr(source, "MIN_INPUT_ROWS", 0)
    monkeypatch.setattr(split, "MIN_GROUP_ROWS", 0)
    monkeypatch.setattr(join_sides, "MIN_ROWS", 0)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return random_queries.write_tables(tmp_path_factory.mktemp("tables"))


def comparable(found):
    """-0.0 is 0.0, as either may stand for a key. NaN is text, so that it equals itself."""
    plain = [[(v + 0.0 if v == v else "nan") if type(v) is float else v for v in r] for r in found]
    return sorted(plain, key=lambda row: [str(float(v) if type(v) is Decimal else v) for v in row])


def test_random_queries(tables):
    skipped = filtered_by_keys = 0
    for seed in range(examples(300)):
        rng = random.Random(seed)
        mr.init(workers=0, memory_limit=rng.choice(["1MiB", "2GiB"]))
        frame, sql = random_queries.query(rng, tables, rng.randint(1, 5))
        found = frame.to_arrow()
        assert found.schema == frame.schema, seed
        report = mr.last_report()
        skipped += report.row_groups_skipped > 0
        filtered_by_keys += any("has_key" in str(stage._lines) for stage in report.stages)
        assert comparable(rows(found)) == comparable(rows(frame.with_options(optimize=False))), seed
        assert comparable(rows(found)) == comparable(duckdb.sql(sql).fetchall()), (seed, sql)
    assert skipped > examples(60) and filtered_by_keys > examples(30)
