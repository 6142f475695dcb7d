"""Every strategy compiles for GPUs that are not here. With `--all-targets`, every case does, for each of them."""

import itertools

import pytest

from lucid_triton.codegen import block_shapes, generate
from lucid_triton.runtime.compiler import compile_kernel
from lucid_triton.runtime.targets import target_named

from .cases import CASES
from .test_strategies import transfers_of

pytest.importorskip("triton")

TARGETS = ("gfx942", "sm_75", "sm_120")


def pytest_generate_tests(metafunc):
    cases = [(strategy, name) for strategy in CASES for name in CASES[strategy]]
    if metafunc.config.getoption("--all-targets"):
        pairs = itertools.product(cases, TARGETS)
    else:
        firsts = [(strategy, next(iter(CASES[strategy]))) for strategy in CASES]
        pairs = {*zip(firsts, itertools.cycle([*TARGETS, "sm_80", "sm_100"])), (("staged", "bytes"), "gfx942")}
    metafunc.parametrize(("strategy", "name", "target"), sorted((*case, target) for case, target in pairs))


def test_it_compiles(strategy, name, target):
    kernels = [
        kernel
        for transfer in transfers_of(CASES[strategy][name])
        for config in [config for config in block_shapes(transfer) if config.strategy == strategy][:1]
        for kernel in generate(transfer, config).kernels
    ]
    assert kernels
    for kernel in kernels:
        assembly = compile_kernel(kernel, target_named(target)).asm
        assert target in assembly["ptx" if target.startswith("sm_") else "amdgcn"]
