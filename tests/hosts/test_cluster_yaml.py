"""cluster.yaml as Ray merges it with its defaults. Nothing here talks to a cloud."""

import re
import shlex
import tomllib
from functools import partial

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


@pytest.fixture(scope="module")
def config():
    from ray.autoscaler._private.util import prepare_config, validate_config

    merged = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
    validate_config(merged)
    return merged


def test_only_those_with_the_token_and_a_tunnel_get_in(config):
    assert config["auth_mode"] == "token"
    start = " ".join(config["head_start_ray_commands"])
    assert re.findall(r"--dashboard-host=(\S+)", start) == ["127.0.0.1"]
    assert "security_group" not in config["provider"]  # Ray's own opens only SSH
    assert "RAY_AUTH_MODE" not in str(config) and "--disable-usage-stats" in start


@pytest.mark.parametrize("kind", ["head", "cpu", "gpu"])
def test_every_node_gets_exact_versions_that_mrframe_accepts(config, kind):
    node = config["available_node_types"][kind]
    key = "head_setup_commands" if kind == "head" else "worker_setup_commands"
    pins = {}
    for command in node.get(key, config[key]):
        pip, install, *packages = shlex.split(command)
        assert (pip, install) == ("pip", "install")
        for package in map(Requirement, packages):
            (pin,) = package.specifier
            assert pin.operator == "=="
            pins[package.name] = pin.version
    needs = PROJECT["dependencies"]
    if kind == "gpu":
        needs = needs + PROJECT["optional-dependencies"].get("cuda12", [])
    for need in map(Requirement, needs):
        assert pins[need.name] in need.specifier
    image = node.get("docker", {}).get("worker_image", config["docker"]["image"])
    ray, minor, flavour = re.fullmatch(r"rayproject/ray:(.+)-py3(\d+)-(\w+)", image).groups()
    assert ray == pins["ray"] and f"3.{minor}" in SpecifierSet(PROJECT["requires-python"])
    assert flavour == ("gpu" if kind == "gpu" else "cpu")


@pytest.mark.parametrize(
    ("demand", "launched"),
    [
        ([], {}),
        ([{"CPU": 1}] * 40, {"cpu": 3}),
        ([{"CPU": 1}] * 1000, {"cpu": 20}),
        ([{"GPU": 1}] * 2, {"gpu": 2}),
    ],
)
def test_rays_autoscaler_starts_from_zero_and_rents_a_gpu_only_for_a_gpu(config, demand, launched):
    from ray.autoscaler._private import resource_demand_scheduler as scheduler

    kinds = config["available_node_types"]
    assert [kind["min_workers"] for kind in kinds.values()] == [0, 0, 0]
    score = partial(scheduler._default_utilization_scorer, node_availability_summary=None)
    chosen, _ = scheduler.get_nodes_for(
        kinds, {"head": 1}, "head", config["max_workers"], demand, score
    )
    assert dict(chosen) == launched
