"""`lucid-triton profile` without a GPU, on a script that was written for one."""

import os
import re
import signal
import subprocess
import sys

import pytest

from ..conftest import CAN_EMULATE_CARD
from .test_profile import rows

pytestmark = pytest.mark.skipif(not CAN_EMULATE_CARD, reason="needs Triton and a CUDA build of torch")

SCRIPT = """\
import sys, time, torch, torch.nn.functional as F
torch.ones(8, 8).flip(0)
ids = torch.randint(4096, (8192,), generator=torch.Generator().manual_seed(0)).pin_memory().cuda(non_blocking=True)
table = torch.randn(4096, 2048, device="cuda", generator=torch.Generator("cuda"))
x = F.embedding(ids, table)
with torch.autocast("cuda", torch.bfloat16):
    y = torch.compile(lambda x: (x @ x[:2048]).roll(3, 1))(x)
heads = y.view(8, 1024, 16, 128).transpose(1, 2)
F.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).reshape(8192, -1)
image = F.conv2d(x.view(8, 256, 256, 32).permute(0, 3, 1, 2), x.new_empty(32, 32, 1, 1))
x[ids < 100]
torch.backends.cudnn.enabled = True
torch.nn.BatchNorm2d(32).cuda()(image)
print(sys.argv[1:], int((ids < 4096).sum()), image.stride(1), flush=True)
time.sleep(600)
"""


@pytest.fixture(scope="module")
def profiled(tmp_path_factory, pytestconfig):
    """The exit status, the script's own line and the page. It runs as a module, until Ctrl-C."""
    folder = tmp_path_factory.mktemp("dry")
    (folder / "train.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "lucid_triton", "profile", "--device=emulated", "-m", "train", "--out", "x"]
    environment = os.environ | {"PYTHONPATH": str(pytestconfig.rootpath)}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as process:
        line = process.stdout.readline()
        process.send_signal(signal.SIGINT)
        process.communicate()
    return process.returncode, line, (folder / "profile/profile.md").read_text()


def test_the_script_keeps_its_arguments_and_integers_and_can_be_stopped(profiled):
    status, line, page = profiled
    assert line.startswith("['--out', 'x'] 8192 ") and status == 130 and "Ctrl-C" in page


def test_layouts_and_dtypes_are_a_gpus(profiled):
    _, line, page = profiled
    assert line.split()[-1] == "1"  # a convolution keeps channels last
    assert "| roll | forward | 1 | 33.6 MB | yes |" in page  # in bfloat16
    assert (9, "forward") not in rows(page)  # fused attention makes no copy
    assert rows(page)[2, "forward"][3] == "no: it runs on the CPU"


def test_both_sides_of_a_saving_are_modelled_from_their_code(profiled):
    page = profiled[2]
    saving, share = re.search(r"\| roll .* \| ([\d.]+) µs \| (\d+)% of a copy", page).groups()
    copy = 2 * 8192 * 2048 * 2 / 3050e3  # µs
    assert 25 <= int(share) <= 35 and float(saving) == pytest.approx(copy * (100 / int(share) - 1), rel=0.1)
    assert re.search(r"or [\d.]+% to [\d.]+% \(modelled for an H100; nothing was timed\)", page)
    assert "The script uses torch.compile" in page


def test_indexed_moves_have_torchs_speed_or_the_reason_for_none(profiled):
    found = rows(profiled[2])
    assert found[5, "forward"][:4] == ("gather", "1", "67.1 MB", "no: it follows an index or a mask")
    assert re.fullmatch(r"\d+% of a copy", found[5, "forward"][5])
    assert found[11, "forward"][5].startswith("not modelled: ")
