import pytest

from mrframe import optimizer
from tests import random_plans
from tests.support import close


def in_any_order(rows):
    records = rows if isinstance(rows, list) else [tuple(r.values()) for r in rows.to_pylist()]
    return sorted(records, key=repr)


@pytest.mark.filterwarnings("ignore::mrframe.InputWarning")
def test_no_rule_changes_the_rows_of_a_random_plan(in_process, random_inputs, monkeypatch):
    compared = 0
    for seed in range(60):
        job = random_plans.job(random_inputs, seed)
        optimized = random_plans.result(job)
        with monkeypatch.context() as patch:
            patch.setattr(optimizer, "RULES", [optimizer.reuse_subplans])
            plain = random_plans.result(job)
        assert close(in_any_order(optimized), in_any_order(plain)), seed
        compared += len(plain) > 0
    assert compared > 30
