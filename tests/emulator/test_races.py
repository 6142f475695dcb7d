"""Shared-memory races and divergent barriers are faults, although lock step would give the right answer."""

import re
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("triton")

from lucid_triton.emulator import KernelFault, launch
from lucid_triton.emulator.batch import Batch
from lucid_triton.emulator.machine import Machine
from lucid_triton.emulator.parse import parse

from ..kernels.cases import CASES
from ..kernels.test_strategies import check

STORE = "st.shared.b32 [%own], %own"
LOAD_LANE, LOAD_WARP = "ld.shared.b32 %r, [%next_lane]", "ld.shared.b32 %r, [%next_warp]"
BARRIER, WARP_BARRIER = "bar.sync 0", "bar.warp.sync -1"


def run(*body):
    """Two blocks of two warps. Each thread has a word of its own, and the addresses of two others' words."""
    prologue = """
        .reg .b32 %r, %own, %next_lane, %next_warp; .reg .pred %first_warp, %first_block;
        shl.b32 %own, %tid.x, 2; xor.b32 %next_lane, %own, 4; xor.b32 %next_warp, %own, 128;
        setp.lt.u32 %first_warp, %tid.x, 32; setp.eq.u32 %first_block, %ctaid.x, 0"""
    machine = Machine(parse(f".visible .entry k() {{ {'; '.join([prologue, *body])}; ret; }}"))
    batch = Batch(machine.registers, np.zeros(0, np.uint64), None, np.arange(2), (2, 1, 1), 64, 256)
    machine.run_batch(batch, None)
    return batch


@pytest.mark.parametrize(
    "body",
    [
        (STORE, LOAD_WARP),
        (STORE, LOAD_LANE),
        (LOAD_WARP, STORE),
        (STORE, BARRIER, LOAD_WARP, STORE, BARRIER),
        (STORE, "st.shared.b32 [%next_warp], 0"),
        (STORE, "ld.shared.b8 %r, [%next_warp+3]"),
        (STORE, WARP_BARRIER, LOAD_WARP),
        (STORE, f"@%first_block {BARRIER}", LOAD_WARP),
        ("st.shared.b32 [0], %own",),
        (STORE, "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r}, [0]"),
    ],
)
def test_a_race_is_a_fault(body):
    with pytest.raises(KernelFault, match=r"shared-memory race.*st\.shared"):
        run(*body)


@pytest.mark.parametrize(
    "body",
    [
        (STORE, BARRIER, LOAD_WARP, BARRIER, STORE),
        (STORE, WARP_BARRIER, LOAD_LANE, WARP_BARRIER, STORE),
        (STORE, "ld.shared.b32 %r, [%own]", STORE),
        (LOAD_WARP, LOAD_LANE),
        (STORE, f"@%first_block {BARRIER}", f"@%first_block {LOAD_WARP}"),
        ("or.b32 %r, %own, 0x7FC00000", "st.shared.b32 [0], %r"),
        ("st.shared.b32 [0], 7", BARRIER, LOAD_WARP),
    ],
)
def test_ordered_accesses_pass(body):
    run(*body)


@pytest.mark.parametrize(
    "body",
    [
        (f"@%first_warp {BARRIER}",),
        ("@%first_warp bra done", BARRIER, "done: ret"),
        ("@%first_warp bra other", BARRIER, "ret", f"other: {BARRIER}"),
    ],
)
def test_a_barrier_that_part_of_a_block_misses_is_a_fault(body):
    with pytest.raises(KernelFault, match="divergent barrier"):
        run(*body)


def test_a_barrier_waits_for_threads_that_come_from_further_down():
    batch = run("@%first_warp bra late", STORE, f"back: {BARRIER}", LOAD_WARP, "ret", f"late: {STORE}", "bra back")
    assert np.array_equal(batch.full("%r"), batch.full("%next_warp"))


@pytest.mark.parametrize("strategy", ["staged", "transpose"])
def test_a_real_kernel_faults_once_its_barriers_are_removed(gpu, monkeypatch, strategy):
    case = next(iter(CASES[strategy].values()))
    check(case, "cpu", strategy, lambda _, offered: offered[0])
    monkeypatch.setattr(
        launch, "_machine", lambda file: Machine(parse(re.sub(r"\bbar\..*;", "", Path(file).read_text())))
    )
    with pytest.raises(KernelFault, match="shared-memory race"):
        check(case, "cpu", strategy, lambda _, offered: offered[0])
