"""`lucid-triton profile`, on scripts as people write them."""

import os
import re
import sys
import textwrap

import pytest
import torch
from typer.testing import CliRunner

import lucid_triton as lucid
from lucid_triton import workloads
from lucid_triton.cli import app
from lucid_triton.configs.keys import key_of
from lucid_triton.engine import plans
from lucid_triton.profiling import savings, script
from lucid_triton.profiling.estimate import estimate
from lucid_triton.profiling.page import Profile
from lucid_triton.profiling.savings import Times
from lucid_triton.profiling.tally import Tally
from lucid_triton.tuning.cases import cases_of

WINDOWS = """\
    import sys, torch, torch.nn.functional as F
    size, device = int(sys.argv[1]), sys.argv[2]
    x = torch.ones(4, size, size, 8, device=device, requires_grad=True)
    for step in range(3):
        y = F.pad(x, (0, 0, 0, 2, 0, 2))
        y = y.roll((-1, -1), (1, 2))
        y = y.transpose(1, 3).contiguous()
        z = (y * 2).flip(1)
        loss = (z + z.half()).sum()
        loss.backward()
    print(f"loss {loss.item():.1f}")
"""


@pytest.fixture
def profile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(savings, "MOST_MODELLED", 0)

    def run(source, *arguments, options=("--device", "cpu"), status=0):
        (tmp_path / "train.py").write_text(textwrap.dedent(source))
        result = CliRunner().invoke(
            app, ["profile", *options, "train.py", *map(str, arguments)], catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return result.output, (tmp_path / "profile/profile.md").read_text()

    return run


def rows(page):
    """By line number and pass: the kind, count, bytes, verdict, saving and torch's speed."""
    cells = [line.strip("| ").split(" | ") for line in page.splitlines() if line.startswith("| `train.py")]
    return {(int(re.search(r":(\d+)", line)[1]), way): (kind, *rest) for line, kind, way, *rest in cells}


def test_a_cuda_script_too_large_for_any_machine_runs_on_the_meta_device(profile):
    output, page = profile(WINDOWS, 99_998, "cuda", options=("--device", "meta"))
    found = rows(page)
    assert "loss 0.0" in output and "The saving is not modelled" in output
    for line, kind in (5, "pad"), (6, "roll"), (7, "copy"), (8, "flip"):
        assert found[line, "forward"][:4] == (kind, "3", "3840 GB", "yes")
    assert found[6, "backward"][:4] == ("roll", "3", "3840 GB", "yes")
    assert found[9, "forward"][3] == "no: torch runs it at the speed of a dense copy"
    assert "| pad at train.py:5, roll at train.py:6, copy at train.py:7 | 6 | 15360 GB |" in page
    assert "flip at" not in page  # its result has two readers, and it follows a product


@pytest.mark.parametrize(
    ("copy", "written", "read"),
    [
        (lambda x: x.copy_(2), 400, 0),
        (lambda x: x.copy_(x.new_empty(10, dtype=torch.complex64)), 400, 80),
        (lambda x: x.to(torch.int8), 100, 400),
        (lambda x: x.double(), 800, 400),
    ],
)
@pytest.mark.filterwarnings("ignore:Casting complex")
def test_a_copy_counts_what_it_writes_and_what_it_reads(copy, written, read):
    x, tally = torch.empty(10, 10, device="meta"), Tally()
    with script.tallying(tally):
        copy(x)
    ((seen,),) = tally.sites.values()
    assert (seen.move.nbytes, savings.traffic(seen)) == (written, written + read)


def test_small_meta_tensors_can_serve_as_sizes(profile):
    output, _ = profile(
        """\
        import torch
        sizes = torch.tensor([7, 2]) + torch.arange(2)
        sizes[1:] *= 2
        x = torch.ones(10**6, sizes[0], sizes[1])
        print(x.device, list(x.shape), sizes.tolist(), sizes.add_(x.sum().long()).tolist())
        """,
        options=("--device", "meta"),
    )
    assert "meta [1000000, 7, 6] [7, 6] [0, 0]" in output


def test_real_tensors_keep_their_values_and_small_moves_say_why_they_stay(profile):
    output, page = profile(WINDOWS, 6, "cpu")
    assert "loss 4608.0" in output and "takes 0" in output and "Size alone rules out" in output
    kind, count, nbytes, verdict, saving, _ = rows(page)[6, "forward"]
    assert (kind, count, nbytes, saving) == ("roll", "3", "24.6 kB", "\N{EN DASH}") and "under min_bytes" in verdict


def test_the_sweep_file_has_the_launches_that_accelerate_makes(profile, monkeypatch):
    source = WINDOWS.replace(
        "    print", "    F.pad(x, (1, 1, 1, 1), mode='circular').repeat_interleave(2, 1)\n    print"
    )
    source = source.replace("loss.backward()", "torch.autograd.grad(loss, x)")
    profile(source, 6, "cpu", options=("--device", "cpu", "--min-bytes", "0"))
    calls = workloads.read("profile/calls.toml")
    monkeypatch.setattr("sys.argv", ["train.py", "6", "cpu"])
    with lucid.torch.accelerate(min_bytes=0), plans.capture() as ran:
        exec(textwrap.dedent(source), {})
    assert {key_of(plan.transfer) for plan in ran} <= {case.key for call in calls for case in cases_of(call)}
    (pad,) = (call for call in calls if call.source == ("train.py:5",) and call.shape == (4, 6, 6, 8))
    assert (pad.count, pad.gradient) == (3, True)


def test_copies_inside_other_operators_are_seen_and_a_gpus_attention_makes_none(profile):
    _, page = profile(
        """\
        import torch, torch.nn.functional as F
        with torch.device("meta"), torch.inference_mode():
            x = torch.ones(64, 512, 8, 60, dtype=torch.half).transpose(1, 2)
            F.layer_norm(x, (60,))
            x.reshape(64, -1)
            F.scaled_dot_product_attention(x, x, x, is_causal=True)
        """
    )
    assert {line: row[:4] for (line, _), row in rows(page).items()} == dict.fromkeys(
        (4, 5), ("copy", "1", "31.5 MB", "yes")
    )


def test_the_share_saved_is_a_range_and_what_is_not_modelled_saves_nothing(tmp_path):
    source = "x = torch.empty(8192, 8192)\nx.flip(0) @ x\nx[:128].roll(1, 0)\nx.triu()"
    tally = tallied(tmp_path, source)
    flip, triangle, roll = tally.weightiest(taken=True)
    times = {flip: Times(4e-4, 2e-4), roll: Times(9e-6, 4e-6), triangle: Times(unknown="it is a secret")}
    at_limits = 2 * 8192**3 / 67e12 + savings.traffic(triangle) / 3050e9
    found = estimate(tally, times)
    assert found == pytest.approx((2e-4, 2.05e-4, at_limits + 4.09e-4, 2 * at_limits + 4.09e-4))
    page = Profile("moves.py", "", tally, times, None).markdown()
    assert "or 0.6% to 1.2% (modelled" in page and "It leaves out 1 that write 268 MB" in page
    assert "| yes | \N{EN DASH} | not modelled: it is a secret |" in page


def test_nearest_upsampling_is_one_move_and_the_page_says_what_meta_cannot_see(profile):
    _, page = profile(
        """\
        import torch, torch.nn.functional as F
        x = torch.ones(8, 64, 128, 128)
        F.interpolate(x, scale_factor=2)
        with torch.inference_mode():
            F.interpolate(x, scale_factor=2, mode="nearest-exact")
        """,
        options=("--device", "meta"),
    )
    assert [row[:4] for row in rows(page).values()] == [("upsampling", "1", "134 MB", "yes")] * 2
    assert page.count("| `train.py") == 2 and "It ignores autocast" in page and "torch.compile" not in page


def test_a_suggestion_to_fuse_names_the_lines_of_one_function(profile):
    _, page = profile(
        """\
        import torch
        def windows(x):
            return x.transpose(0, 1).contiguous()
        class Block(torch.nn.Module):
            def forward(self, x):
                x = x.roll(1, 0)
                return windows(x)
        torch.nn.Sequential(Block(), Block())(torch.ones(4, 6))
        """
    )
    suggestions = page.partition("| function |")[2].partition("\n\n")[0].splitlines()[2:]
    assert [row.split(" | ")[:3] for row in suggestions] == [
        ["| `Block.forward`", "roll at train.py:6, copy at train.py:7", "2"]
    ]


def test_a_script_that_already_uses_the_library_has_each_call_once(profile):
    profile(
        """\
        import torch, lucid_triton as lucid
        with lucid.torch.accelerate(min_bytes=0):
            torch.ones(4, 6).roll(1, 0)
        lucid.tile(torch.ones(3), 2)
        """
    )
    assert sorted((call.source, call.count) for call in workloads.read("profile/calls.toml")) == [
        (("train.py:3",), 1),
        (("train.py:4",), 1),
    ]


@pytest.mark.parametrize(
    ("ending", "status", "cause"),
    [
        ("1 / 0", 1, "ZeroDivisionError"),
        ("sys.exit(3)", 1, "exited with 3"),
        ("raise KeyboardInterrupt", 130, "Ctrl-C"),
    ],
)
def test_a_script_that_ends_early_still_gets_its_profile(profile, ending, status, cause):
    _, page = profile(f"import sys, torch\ntorch.ones(4).roll(1)\n{ending}", status=status)
    assert cause in page and rows(page)[2, "forward"][0] == "roll"


def test_the_script_gets_its_options_and_finds_its_neighbours(profile, tmp_path):
    (tmp_path / "profile").mkdir()
    (tmp_path / "profile/calls.toml").write_text("from an earlier run")
    (tmp_path / "neighbour_of_train.py").write_text("NAME = 'found'")
    output, _ = profile(
        "import sys, neighbour_of_train as n\nprint(n.NAME, __name__, sys.argv[1:])", "--out", "x", "-h"
    )
    assert "found __main__ ['--out', 'x', '-h']" in output and not (tmp_path / "profile/calls.toml").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf_8_are_written_with_escapes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(savings, "MOST_MODELLED", 0)
    name = os.fsdecode(b"caf\xe9")
    (tmp_path / f"{name}.py").write_text("import sys, torch\ntorch.ones(4).roll(1)\nraise OSError(sys.argv[1])")
    result = CliRunner().invoke(
        app, ["profile", "--device=cpu", "--out", name, f"{name}.py", name], catch_exceptions=False
    )
    assert result.exit_code == 1 and "OSError: caf\\udce9" in result.output
    assert "`caf\\udce9.py:2`" in (tmp_path / name / "profile.md").read_text()
    assert [call.source for call in workloads.read(tmp_path / name / "calls.toml")] == [("caf\\udce9.py:2",)]


def test_a_missing_script_is_bad_usage():
    result = CliRunner().invoke(app, ["profile", "no_such_script.py"])
    assert result.exit_code == 2 and "does not exist" in result.output


def test_a_missing_module_is_bad_usage():
    result = CliRunner().invoke(app, ["profile", "-m", "json.no_such_module"])
    assert result.exit_code == 2 and "the module 'json.no_such_module' does not exist" in result.output


def tallied(tmp_path, source):
    (tmp_path / "moves.py").write_text(f"import torch\n{source}")
    tally = Tally(min_bytes=0)
    assert script.run(script.Script(str(tmp_path / "moves.py")), tally, on_meta=True).status == 0
    return tally


def test_timing_runs_both_sides_of_each_call(tmp_path):
    tally = tallied(tmp_path, "x = torch.ones(1024, 1024, dtype=torch.half)\nx.copy_(x.flip(0).T).triu_()")
    with plans.capture() as ran:
        times = savings.timed(tally, torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    assert len(times) == 3 and all(each.torch > 0 and each.ours > 0 for each in times.values())
    assert {key_of(plan.transfer) for plan in ran} == {key_of(seen.plan.transfer) for seen in times}
    assert "(timed on a card)" in Profile("moves.py", "", tally, times, "a card").markdown()


def test_data_that_arrives_on_the_cpu_meets_a_model_on_the_meta_device(profile, tmp_path):
    torch.save({"weight": torch.ones(3, 400), "step": torch.tensor(7)}, tmp_path / "saved.pt")
    output, page = profile(
        """\
        import numpy, torch
        saved = torch.load("saved.pt", map_location="cpu")
        weight = torch.nn.Parameter(saved["weight"].to("cpu"))
        rows = torch.cat([torch.from_numpy(numpy.ones((2, 400), "f")), torch.ones(2, 400)])
        torch.nn.functional.linear(rows.flip(0), weight, saved["weight"][:, 0]).sum().backward()
        print(int(saved["step"]), list(weight.grad.shape), numpy.asarray(rows).shape)
        """,
        options=("--device", "meta"),
    )
    assert "7 [3, 400] (4, 400)" in output and "| flip | forward |" in page


def test_moves_on_the_cpu_save_nothing_for_a_model_that_is_elsewhere(profile):
    source = "import torch\ntorch.ones(8, device='meta').flip(0)\ntorch.ones(9).flip(0)"
    _, page = profile(source, options=("--device", "cpu", "--min-bytes", "0"))
    assert [rows(page)[line, "forward"][3] for line in (2, 3)] == ["yes", "no: it runs on the CPU"]
    assert [call.shape for call in workloads.read("profile/calls.toml")] == [(8,)]


def test_small_meta_tensors_can_decide_a_shape(profile):
    output, _ = profile(
        """\
        import torch
        counts = torch.tensor([2, 0, 3])
        x = torch.ones(3, 10**9).repeat_interleave(counts, 0)
        print(len(x), counts.nonzero().tolist(), torch.equal(counts, counts + 1))
        """,
        options=("--device", "meta"),
    )
    assert "5 [[0], [2]] False" in output


def test_a_move_under_vmap_is_seen_with_its_batch(profile):
    _, page = profile("import torch\ntorch.vmap(lambda x: x.repeat_interleave(2, 0))(torch.ones(5, 3, 4))")
    assert rows(page)[2, "forward"][2] == "480 B"
