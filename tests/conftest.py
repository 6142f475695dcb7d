"""Where tests run: kernels go to CUDA where there is one, real or emulated, and otherwise take CPU tensors."""

import contextlib
import importlib.util
import os
import subprocess
import sys
import textwrap
import warnings

import numpy as np
import pytest
import torch

from lucid_triton.base import card

if "PYTEST_XDIST_WORKER" in os.environ:  # torch's idle threads spin, and starve the other workers
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

HAS_CUDA = torch.cuda.is_available()
HAS_TRITON = importlib.util.find_spec("triton") is not None
CAN_EMULATE_CARD = HAS_TRITON and (torch.version.cuda or "").startswith("13.")


def on_emulated_card():
    return HAS_CUDA and card.is_emulated(torch.device("cuda"))


def pytest_addoption(parser):
    parser.addoption("--sass", action="store_true", help="hold each emulated launch's SASS against its PTX")
    parser.addoption("--all-workloads", action="store_true", help="hold every workload against its budgets")
    parser.addoption("--all-configs", action="store_true", help="check every block shape of every strategy")
    parser.addoption("--all-targets", action="store_true", help="compile every strategy's cases for other GPUs")
    parser.addoption("--only-gpu", action="store_true", help="of the tests chosen, run those that need CUDA")
    parser.addoption("--without-gpu", action="store_true", help="of the tests chosen, run the others")


def pytest_collection_modifyitems(config, items):
    """Unlike `-m gpu`, these two options leave `-m` to the caller of `make test`."""
    if config.option.only_gpu or config.option.without_gpu:
        items[:] = [item for item in items if bool(item.get_closest_marker("gpu")) == config.option.only_gpu]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_CUDA:
        pytest.skip("needs a CUDA device, or `lucid-triton emulate --gpus 2`")
    if item.get_closest_marker("card") and not on_emulated_card():
        pytest.skip("needs the emulated card")
    if item.get_closest_marker("emulated") and (HAS_CUDA or not HAS_TRITON):
        pytest.skip("needs the emulator: install Triton and hide any GPU with CUDA_VISIBLE_DEVICES=")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A large test may run out of memory in the op or its gradient, after its own tensors have found room."""
    try:
        return (yield)
    except torch.OutOfMemoryError as error:
        if "whole_card" not in getattr(item, "fixturenames", ()):
            raise
        reason = f"the card has too little free memory: {str(error).split('. GPU')[0]}"
    pytest.skip(reason)  # out here, where no traceback holds the tensors


@pytest.fixture(scope="session", autouse=True)
def _private_settings(tmp_path_factory):
    """No test sees the user's settings or tuning tables."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LUCID_TRITON_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("LUCID_TRITON_BACKEND", raising=False)
        patch.delenv("LUCID_TRITON_TUNING", raising=False)
        yield


@pytest.fixture
def gpu(monkeypatch, request):
    """The emulated H100, with every tensor sent to the Triton kernels."""
    if HAS_CUDA or not HAS_TRITON:
        pytest.skip("needs the emulator")
    from lucid_triton import emulator

    monkeypatch.setenv("LUCID_TRITON_BACKEND", "triton")
    gpu = emulator.install()
    with gpu.record(replay=True) if request.config.getoption("--sass") else contextlib.nullcontext([]) as launches:
        yield gpu
    for reason in {launch.unreplayed for launch in launches} - {""}:
        warnings.warn(f"some SASS was not checked; {reason}", stacklevel=1)


@pytest.fixture
def kernel_device(request):
    """The torch device whose tensors run the compiled kernels."""
    if HAS_CUDA:
        return "cuda"
    request.getfixturevalue("gpu")
    return "cpu"


@pytest.fixture(params=["kernels", "cpu"])
def device(request):
    """Runs a test twice: through the compiled kernels, and through the CPU path."""
    return request.getfixturevalue("kernel_device") if request.param == "kernels" else "cpu"


@pytest.fixture
def python(pytestconfig):
    """Runs a script in a fresh process, with these environment variables added, and returns what it printed."""

    def run(script, **variables):
        command, environment = [sys.executable, "-c", textwrap.dedent(script)], os.environ | variables
        done = subprocess.run(command, env=environment, cwd=pytestconfig.rootpath, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def interpreted(python):
    """Like `python`, under Triton's interpreter. Triton reads that setting when it is imported."""
    triton = pytest.importorskip("triton")
    if triton.__version__.startswith("3.6.") and np.lib.NumpyVersion(np.__version__) >= "2.4.0":
        pytest.skip("Triton 3.6's interpreter cannot loop to a run-time bound with NumPy 2.4")
    return lambda script: python(script, TRITON_INTERPRET="1", LUCID_TRITON_BACKEND="triton")
