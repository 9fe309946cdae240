"""Every call gives Gloo's results: its bits on two ranks, and on three, floats to rounding."""

from functools import cache

import pytest
import torch
from torch.utils._pytree import tree_flatten_with_path

from tests.torch import cases
from tests.torch.launch import results_of


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return cache(lambda *run: results_of(cases, *run, tmp_path_factory.mktemp("results")))


@pytest.mark.parametrize("name", [case.__name__ for case in cases.CASES])
@pytest.mark.parametrize("size", [2, 3])
def test_the_results_are_gloos(results, size, name):
    for ours, gloos in zip(results("mrframe", size), results("gloo", size), strict=True):
        for result in (gloos[name], ours[name]):
            if isinstance(result, Exception):
                raise result
        found, wanted = (dict(tree_flatten_with_path(one[name])[0]) for one in (ours, gloos))
        assert found and found.keys() == wanted.keys()
        for path, value in wanted.items():
            if not torch.is_tensor(value):
                assert found[path] == value
                continue
            rounding = 0
            if size > 2 and (value.is_floating_point() or value.is_complex()):
                rounding = 1e-3 if "hook" in name else 8 * torch.finfo(value.dtype).eps
            torch.testing.assert_close(
                found[path],
                value,
                rtol=rounding,
                atol=rounding,
                msg=lambda m, at=path: f"{at}: {m}",
            )
