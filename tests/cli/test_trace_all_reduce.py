import pytest
from typer.testing import CliRunner

from mrframe.cli.trace_all_reduce import app


def trace(command):
    result = CliRunner().invoke(app, command.split())
    assert result.exit_code == 0, result.output
    return [" ".join(line.split()) for line in result.output.splitlines()]


def test_the_ring_step_by_step():
    lines = trace("ring --ranks 3 --size 3000 --latency 1ms --bandwidth 1MB/s")
    assert [line for line in lines if "chunk " in line and line[2] == "0"] == [
        "1 0 1,000 chunk 2 to 1 chunk 1 from 2, combines",
        "2 0 1,000 chunk 1 to 1 chunk 0 from 2, combines",
        "3 0 1,000 chunk 0 to 1 chunk 2 from 2, keeps",
        "4 0 1,000 chunk 2 to 1 chunk 1 from 2, keeps",
    ]
    assert {"0 4,000 1.333", "1 4,000 1.333", "2 4,000 1.333"} < set(lines)
    assert "4 4 ms 4 ms 8 ms ring *" in lines


def test_halving_doubling_with_a_rank_left_over():
    lines = trace("halving-doubling --ranks 5 --size 4kB --bandwidth 8Mbit/s --rank 1")
    assert "1 1 4,000 chunks 0-3 to 0 -" in lines
    assert "6 1 0 - chunks 0-3 from 0, keeps" in lines
    assert "6 180 us 14 ms 14.18 ms halving_doubling *" in lines


@pytest.mark.parametrize(("command", "steps"), [("ring", 8190), ("halving-doubling", 24)])
def test_the_most_ranks(command, steps):
    lines = trace(f"{command} --ranks 4096 --size 1GiB")
    assert sum("chunk" in line and line.split()[1] == "4095" for line in lines) == steps
    assert f"4095 {2 * 4095 * 2**30 // 4096:,} 2.000" in lines


def test_one_rank_has_no_steps():
    assert "0 steps" in trace("ring --ranks 1 --size 0")[0]


@pytest.mark.parametrize(
    "options",
    ["--ranks 0", "--ranks 4097", "--size big", "--latency 3MB", "--bandwidth 0", "--rank 4"],
)
def test_a_bad_option_is_named(options):
    result = CliRunner(env={"TERM": "dumb"}).invoke(app, ["ring", *options.split()])
    assert result.exit_code == 2 and options.split()[0] in result.output
