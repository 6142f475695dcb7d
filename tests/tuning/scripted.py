"""A sweep on a GPU whose clock and kernels follow a script. The search, the check and the store are the real ones."""

import math

from lucid_triton.codegen import heuristic
from lucid_triton.runner import Device, Runner
from lucid_triton.tuning.ranks import Ranks
from lucid_triton.tuning.search import Screening
from lucid_triton.tuning.sweep import Sweep
from lucid_triton.tuning.trials import KernelBench

from .samples import H100


class ScriptedGpu:
    """Kernels are the CPU path, and take `seconds(transfer, config)`. Each batch takes `compile_seconds`."""

    def __init__(self):
        self.target, self.now, self.compile_seconds, self.torch_seconds, self.screened = H100, 0.0, 1.0, 2e-5, []
        self.sabotage = lambda transfer, config: None  # may give what runs in place of the right kernel

    def seconds(self, transfer, config):
        """Streaming and exact sizes both pay, and another strategy does not."""
        strategy = 1 if config.strategy == heuristic(transfer).strategy else 1.2
        return 1e-5 * strategy * (0.8 if config.cache == "stream" else 1) * (0.9 if config.exact else 1)

    def bench(self, *arguments):
        return ScriptedBench(self, *arguments)

    def runner(self, budget=math.inf):
        return Runner(Device("cpu"), self.now + budget, lambda: self.now)

    def tune(self, workloads, effort="full", budget=math.inf):
        """Each case's outcome, by its name."""
        sweep = Sweep(workloads, Ranks(self.target), effort)
        list(sweep.run(self.runner(budget), make_bench=self.bench))
        return dict(sweep.outcomes(self.target))


class ScriptedBench(KernelBench):
    def __init__(self, gpu, *arguments):
        super().__init__(*arguments)
        self.gpu = gpu

    def screen(self, configs):
        self.gpu.screened += configs
        self.gpu.now += self.gpu.compile_seconds
        return [Screening(1.0)] * len(configs)

    def launcher(self, task, config):
        return self.gpu.sabotage(task.transfer, config) or task.without_kernels()

    def lap(self, config):
        seconds = self.gpu.seconds(self.task.transfer, config)
        return lambda: seconds

    def rival(self):
        return super().rival() and (lambda: self.gpu.torch_seconds)
