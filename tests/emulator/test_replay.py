"""The SASS must store what the PTX did."""

import pytest
import torch
from typer.testing import CliRunner

from lucid_triton.cli import app

from ..kernels.cases import CASES
from ..kernels.test_strategies import check
from . import kernels
from .kernels import sample

emulator = pytest.importorskip("lucid_triton.emulator")
execution = emulator.sass.execution


@pytest.fixture
def misassemble(monkeypatch):
    """Changes the first instruction of this name in whatever kernel runs next."""

    def change(name, edit):
        def listing(kernel, real=execution.listing):
            found = real(kernel)
            at = next(at for at, op in enumerate(found.instructions) if op.name == name)
            found.instructions[at] = edit(found.instructions[at])
            return found

        monkeypatch.setattr(execution, "listing", listing)
        execution.load.cache_clear()

    yield change
    execution.load.cache_clear()


def test_the_assembler_keeps_the_meaning_of_every_strategy(gpu):
    def run():
        for strategy, cases in CASES.items():
            check(next(iter(cases.values())), "cpu", strategy, lambda _, offered: offered[0])

    run()  # so that they are disassembled together
    with gpu.record(replay=True) as launches:
        run()
    assert [launch.unreplayed for launch in launches if launch.unreplayed] == []


def test_a_wrong_register_is_a_fault(gpu, misassemble):
    x, y = sample((64, 64), torch.bfloat16), torch.zeros(64, 64, dtype=torch.bfloat16)
    with gpu.record(replay=True) as launches:
        kernels.transpose[(1,)](x, y, 64)
        assert not launches[0].unreplayed
        misassemble("LDG", lambda op: op._replace(targets=op.targets[::-1]))
        with pytest.raises(
            emulator.KernelFault, match=r"transpose\.cubin differs from its PTX: it stores other values: STG"
        ):
            kernels.transpose[(1,)](x, y, 64)


def test_sums_are_replayed_and_an_unknown_instruction_is_only_reported(gpu, misassemble):
    x, y = torch.randn(96, 32, generator=torch.Generator().manual_seed(0)).half(), torch.zeros(3, 32).half()
    with gpu.record(replay=True) as launches:
        kernels.sums[(3,)](x, y, 96, 32, 0)
        misassemble("FADD", lambda op: op._replace(modifiers=("RZ",)))
        kernels.sums[(3,)](x, y, 96, 32, 0)
    assert not launches[0].unreplayed and "FADD" in launches[1].unreplayed


def test_the_check_command_replays_on_request(gpu, misassemble):
    def command(*options):
        return CliRunner().invoke(app, ["check", "--only", "label_shift", *options])

    misassemble("STG", lambda op: op._replace(sources=(op.sources[0], "RZ")))
    assert command("--device", "emulated").exit_code == 0
    assert "WRONG: KernelFault: the SASS" in command("--device", "emulated", "--sass").output
    assert command("--device", "cpu", "--sass").exit_code == 2
