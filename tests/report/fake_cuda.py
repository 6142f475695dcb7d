"""A stand-in for torch.cuda with a clock, which keeps the rules of graph capture that the timer relies on."""

import contextlib
import types

import torch


class FakeCuda:
    def __init__(self, monkeypatch, l2_bytes=1 << 16):
        self.now = 0.0  # the device's clock, in seconds
        self.current = "default"
        self.capturing = None
        self.sync_mode = 0
        self.open_pools = set()  # the allocator records into these
        self.generator_capturing = False
        self.properties = types.SimpleNamespace(L2_cache_size=l2_bytes)
        fake = self

        class Graph:
            def __init__(self):
                self.kernels, self.valid = [], True

            def replay(self):
                assert self.valid
                for seconds in self.kernels:
                    fake.launch(seconds)

        class Event:
            def __init__(self, enable_timing):
                assert enable_timing

            def record(self):
                self.time = fake.now

            def synchronize(self):
                fake.synchronize()

            def elapsed_time(self, end):
                return (end.time - self.time) * 1e3

        def empty(*size, device=None, real=torch.empty, **more):
            return real(*size, device=None if str(device).startswith("cuda") else device, **more)

        monkeypatch.setattr(torch, "empty", empty)
        replacements = {
            "CUDAGraph": Graph,
            "Event": Event,
            "Stream": lambda device: types.SimpleNamespace(device_index=0),
            "device": lambda device: contextlib.nullcontext(),
            "stream": self.stream,
            "graph": self.graph,
            "graph_pool_handle": object,
            "synchronize": self.synchronize,
            "get_device_properties": lambda device=None: self.properties,
            "get_sync_debug_mode": lambda: self.sync_mode,
            "set_sync_debug_mode": lambda mode: setattr(self, "sync_mode", mode),
        }
        for name, replacement in replacements.items():
            monkeypatch.setattr(torch.cuda, name, replacement)
        monkeypatch.setattr(torch._C, "_cuda_endAllocateToPool", self.end_pool, raising=False)
        monkeypatch.setattr(torch._C, "_cuda_releasePool", lambda index, pool: None, raising=False)

    def launch(self, seconds, host_seconds=0.0):
        """A kernel of this length. Outside a graph, the device also waits for the host."""
        if self.capturing:
            self.capturing.kernels.append(seconds)
        else:
            self.now += seconds + host_seconds

    def synchronize(self, device=None):
        if self.sync_mode == "error":
            raise RuntimeError("called a synchronizing CUDA operation")
        self.foreign_synchronize()

    def foreign_synchronize(self):
        """A wait by another library, which torch's debug mode does not see."""
        if self.capturing:
            self.capturing.valid = False
            raise RuntimeError("operation not permitted when stream is capturing")

    def end_pool(self, index, pool):
        if pool not in self.open_pools:
            raise RuntimeError("endAllocatePool: not currently recording to mempool_id")
        self.open_pools.remove(pool)

    @contextlib.contextmanager
    def stream(self, stream):
        before, self.current = self.current, stream
        try:
            yield
        finally:
            self.current = before

    @contextlib.contextmanager
    def graph(self, graph, pool=None, stream=None, capture_error_mode="global"):
        assert stream is self.current, "autograd would run the backward pass outside the capture"
        assert not self.open_pools, "empty_cache() during a capture"
        self.capturing, self.generator_capturing = graph, True
        self.open_pools.add(pool)
        try:
            yield
        finally:
            self.capturing = None
            if not graph.valid:
                raise RuntimeError("operation failed due to a previous error during capture")
            self.open_pools.remove(pool)
            self.generator_capturing = False
