"""An op with only its map, its oracle and its random arguments works everywhere."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import lucid_triton

ADDED = {
    "ops/reordering.py": '''
@op()
def shift(a: IndexMap, /, amount: int, along: int = -1, *, gap: float = 0) -> IndexMap:
    """Move the elements along an axis, and fill the gap."""
    along = axis_index("along", along, a.rank)
    return a.resample(along, a.shape[along], start=-amount, fill=gap)
''',
    "oracle/ops.py": """
@answer
def shift(dims, /, amount, along=-1, gap=0):
    sources = np.arange(dims[along]) - amount
    return [Select(along % len(dims), np.where((sources >= 0) & (sources < dims[along]), sources, FILL), gap)]
""",
    "checking/arguments.py": """
@draws(rank=1, weight=9)
def shift(rng, shape, dtype):
    return {"amount": rng.randint(-4, 4), "along": rng.randrange(len(shape)), **_fill(rng, dtype, "gap")}
""",
}

SCRIPT = """
import json, pathlib, random, torch
from typer.testing import CliRunner
import lucid_triton as lucid
from lucid_triton.checking.generate import draw
from lucid_triton.cli import app

def command(*words):
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output

a = lucid.Tensor([1, 2, 3], requires_grad=True, device="cpu")
a.shift(1, gap=9).backward()
assert lucid.shift(a, 1, gap=9).tolist() == [9, 1, 2] and a.grad.tolist() == [1, 1, 0]
assert lucid.fuse(lambda x: torch.cat([x.shift(-1), x]))(torch.arange(3)).tolist() == [1, 2, 0, 0, 1, 2]

cases = [draw(random.Random(seed), large=False) for seed in range(30)]
cases = [case for case in cases if any(link.op == "shift" for link in case.workload.chain.links)]
assert {case.workload.op for case in cases} == {"shift", "fuse"} and not any(case.check() for case in cases)

with lucid.record("calls.toml"):
    lucid.shift(torch.ones(4, 64, dtype=torch.int32), 4, gap=7)
assert "args = { amount = 4, gap = 7 }" in pathlib.Path("calls.toml").read_text()
assert "1 right, 0 wrong" in command("check", "--device", "cpu", "--workloads", "calls.toml")
command("report", "--device", "cpu", "--quick", "--workloads", "calls.toml", "--out", "report")
(case,) = json.loads(pathlib.Path("report/results.json").read_text())["cases"]
assert (case["op"], case["runs"]["ours"]["status"]) == ("shift", "ok")
assert "unsupported" in [run["status"] for run in case["runs"].values()]
assert "1 tuned" in command("tune", "--device", "emulated", "--quick", "--workloads", "calls.toml")
"""


@pytest.mark.emulated
def test_it_is_a_method_fuses_and_is_fuzzed_recorded_checked_reported_and_tuned(tmp_path, monkeypatch):
    package = shutil.copytree(Path(lucid_triton.__file__).parent, tmp_path / "lucid_triton")
    for name, text in ADDED.items():
        (package / name).write_text((package / name).read_text() + text)
    monkeypatch.setenv("LUCID_TRITON_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
