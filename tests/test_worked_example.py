"""The steps of docs/example.md, on the tiny form of its model."""

import copy
import re
import runpy
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

from lucid_triton import workloads
from lucid_triton.cli import app

transformers = pytest.importorskip("transformers")
ROOT = Path(__file__).parents[1]
SCRIPT = str(ROOT / "examples/train_swin.py")


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(SCRIPT)


def command(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_the_page_quotes_the_script():
    (quoted,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs/example.md").read_text(encoding="utf-8"), re.DOTALL)
    assert quoted in Path(SCRIPT).read_text()


@pytest.mark.parametrize("size", [(56, 56), (44, 68), (28, 28)], ids=["whole windows", "padded", "one window"])
def test_the_fused_layers_give_the_same_values_and_gradients(example, size):
    torch.manual_seed(0)
    plain = transformers.SwinModel(transformers.SwinConfig(**example["TINY"])).eval()
    fused = copy.deepcopy(plain)
    example["fuse_layers"](fused)
    assert sum(type(module).__name__ == "FusedSwinLayer" for module in fused.modules()) == 2

    images = torch.randn(2, 3, *size, requires_grad=True)
    expected, got = (model(images).last_hidden_state for model in (plain, fused))
    assert torch.equal(got, expected)
    upstream = torch.randn_like(got)
    torch.testing.assert_close(*(torch.autograd.grad(result, images, upstream) for result in (got, expected)))


@pytest.mark.gpu
def test_it_trains_alike_when_sped_up(example, capsys):
    def train(*options):
        example["main"](["--tiny", "--steps=2", *options])
        output = capsys.readouterr().out
        return [float(loss) for loss in re.findall(r"loss (\S+)", output)], output

    expected, _ = train()
    assert expected[1] < expected[0]
    accelerated, output = train("--accelerate")
    assert accelerated == pytest.approx(expected, abs=0.02) and "'roll': 8" in output
    fused, output = train("--accelerate", "--fuse")
    assert fused == pytest.approx(expected, abs=0.02) and "'roll'" not in output


@pytest.mark.gpu
def test_it_is_profiled_tuned_and_deployed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lucid_triton.profiling.savings.MOST_MODELLED", 1)
    monkeypatch.setenv("LUCID_TRITON_CACHE", str(tmp_path / "tuned"))
    command("profile", "--min-bytes=8192", SCRIPT, "--tiny")
    assert re.search(r"`SwinLayer.forward` \|.* roll at", Path("profile/profile.md").read_text())

    command("profile", "--min-bytes=8192", SCRIPT, "--tiny", "--fuse")
    assert "| roll |" not in Path("profile/profile.md").read_text()
    shifted = next(call for call in workloads.read(Path("profile/calls.toml")) if "roll" in str(call.args))
    chosen = "--workloads=profile/calls.toml", f"--only={shifted.name}"
    assert "2 tuned" in command("tune", "--quick", *chosen)
    command("table", "export", "swin.json")

    monkeypatch.setenv("LUCID_TRITON_CACHE", str(tmp_path / "deployed"))
    assert "Imported 2 entries" in command("table", "import", "swin.json")
    assert re.match(r"[12] kernels for 1 workloads", command("warm", *chosen))
