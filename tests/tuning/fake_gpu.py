"""Stand-ins for what takes a card or seconds: compiling a kernel, running it, and the clocks.

Plans, programs, the timer, the check, the search, the store and the lookup are the real ones.
"""

import contextlib
import importlib
import types

import torch

from lucid_triton.bench import idioms, timing
from lucid_triton.cli.options import ChosenDevice
from lucid_triton.codegen import generate, heuristic
from lucid_triton.configs import lookup
from lucid_triton.engine import passes
from lucid_triton.runtime import launch
from lucid_triton.tuning import search, workers

from ..report.fake_cuda import FakeCuda
from .samples import H100


def time_as_on_an_h100(monkeypatch, target=lambda: H100):
    """Makes `tune` and `autotune()` time CPU tensors by a fake CUDA clock, which it returns."""
    from lucid_triton.tuning import tuner

    cli = importlib.import_module("lucid_triton.cli.tune")
    monkeypatch.setenv("LUCID_TRITON_BACKEND", "triton")
    monkeypatch.setattr(cli, "activate", lambda kind: ChosenDevice("cuda", torch.device("cpu")))
    monkeypatch.setattr(workers, "processes", contextlib.nullcontext)
    monkeypatch.setattr(lookup, "target_of", lambda device: target())
    monkeypatch.setattr(tuner, "timer_for", lambda device: timing.timer_for("cuda:0"))
    return FakeCuda(monkeypatch, l2_bytes=1)


class FakeGpu:
    """Kernels are the CPU executor, and take `seconds(transfer, config)`. Each batch takes `compile_seconds`."""

    def __init__(self, monkeypatch):
        from lucid_triton.tuning import screening, sweep
        from lucid_triton.tuning import trials as bench

        self.cuda = time_as_on_an_h100(monkeypatch, lambda: self.target)
        self.target, self.clock, self.compile_seconds = H100, 0.0, 1.0
        self.torch_seconds, self.screened, self.ran = 2e-5, [], []
        self.sabotage = lambda transfer, config: None  # may give what runs in place of the right kernel
        cli = importlib.import_module("lucid_triton.cli.tune")
        driver = types.SimpleNamespace(get_current_target=lambda: types.SimpleNamespace(arch=90))
        self._generated = {}  # by the id of each program: that program, and its config
        monkeypatch.setattr(workers, "count", lambda: 16)
        monkeypatch.setattr(launch, "active_driver", lambda: driver)
        monkeypatch.setattr(launch, "home", lambda device: device)
        monkeypatch.setattr(passes, "launcher", self._launcher)
        monkeypatch.setattr(screening, "screen", self._screen)
        monkeypatch.setattr(idioms, "torch_function", self._torch_function)
        for module in (bench, passes):
            monkeypatch.setattr(module, "generate", self._generate)
        for module in (cli, sweep, search):
            monkeypatch.setattr(module, "time", types.SimpleNamespace(monotonic=lambda: self.clock))

    def seconds(self, transfer, config):
        """Streaming and exact sizes both pay, and another strategy does not."""
        strategy = 1 if config.strategy == heuristic(transfer).strategy else 1.2
        return 1e-5 * strategy * (0.8 if config.cache == "stream" else 1) * (0.9 if config.exact else 1)

    def _torch_function(self, workload, device, real=idioms.torch_function):
        call = real(workload, device)

        def run(x):
            self.cuda.launch(self.torch_seconds)
            return None if self.cuda.capturing else call(x)

        return run

    def _screen(self, task, configs, target, meanwhile):
        meanwhile()
        self.screened += configs
        self.clock += self.compile_seconds
        return [search.Screening(1.0)] * len(configs)

    def _generate(self, transfer, config):
        program = generate(transfer, config)
        self._generated[id(program)] = program, config
        return program

    def _launcher(self, task, program, device):
        transfer, config = task.transfer, self._generated[id(program)][1]
        move, seconds = self.sabotage(transfer, config) or task.without_kernels(), self.seconds(transfer, config)

        def run(sizes, *tensors):
            self.cuda.launch(seconds)
            if not self.cuda.capturing:
                self.ran.append(config)
                move(*tensors)

        return run
