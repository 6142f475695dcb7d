"""The GPUs that the latency model knows. None of these figures has been measured by this project.

A trip is one wait of a block for DRAM, a wave is one fill of the GPU with blocks, and a pass is one cycle of L1 or
shared memory. "gpu-benches" is github.com/te42kyfo/gpu-benches, whose result files are named beside their figures.
"""

import math
import re
from bisect import bisect
from dataclasses import dataclass, replace

LINE, SECTOR = 128, 32  # bytes that L1 serves in one pass, and that DRAM serves at least


@dataclass(frozen=True)
class Gpu:
    """Speeds are in bytes a nanosecond, which is GB/s, and waits are in cycles."""

    name: str
    architecture: int  # 90 for sm_90
    multiprocessors: int
    clock: float  # cycles a nanosecond
    shared_kib: int  # of one multiprocessor
    # Pairs of the KiB of loads in flight on each multiprocessor, and the speed of a copy that has as many.
    copy_curve: tuple[tuple[float, float], ...]
    l2_speed: float  # of the sectors that go between the multiprocessors and L2
    block_starts: float  # in a nanosecond, over the whole GPU
    trip: int
    l1_hit: int
    constant_hit: int
    copy_life: int  # for which a block of a plain copy holds its place
    turnaround: int  # the part of that from the end of one block to the start of the next

    @property
    def copy_speed(self) -> float:
        """Of a large plain copy, counting the bytes that it reads and those that it writes."""
        return self.copy_curve[-1][1]

    @property
    def bytes_a_cycle(self) -> float:
        """That each multiprocessor moves in a plain copy."""
        return self.copy_speed / self.clock / self.multiprocessors

    @property
    def smallest_block(self) -> float:
        """The bytes that each block has to move, if blocks are to start fast enough for copy speed."""
        return self.copy_speed / self.block_starts

    @property
    def shortest_kernel(self) -> float:
        """In nanoseconds: one block of a plain copy."""
        return self.copy_life / self.clock

    def resident_blocks(self, warps: int, registers: float, shared_bytes: int) -> int:
        """Blocks on a multiprocessor, which holds 32 blocks, 64 warps and four files of 16 Ki registers."""
        by_registers = min(64, 4 * (64 // math.ceil(min(registers, 255) / 8))) // warps
        by_shared_memory = self.shared_kib * 1024 // (-(-shared_bytes // 128) * 128 + 1024)
        return max(1, min(32, by_registers, by_shared_memory))

    def share_of_copy(
        self, blocks: int, resident: int, block_bytes: float, block_cycles: float, cap: float = 1.0
    ) -> float:
        """By Little's law, the share of copy speed of blocks that each move and last this much, up to `cap`."""
        in_flight = block_bytes / 2 / 1024 * self.copy_life / block_cycles
        last_wave = blocks % (self.multiprocessors * resident)
        full_share = self._share_with(in_flight * resident)
        last_share = self._share_with(in_flight * last_wave / self.multiprocessors)
        return blocks / ((blocks - last_wave) / min(cap, full_share) + last_wave / min(cap, last_share))

    def scaled(self, name: str, multiprocessors: int, clock: float, copy_speed: float) -> "Gpu":
        """A GPU that is assumed to wait as long as this one, so that a faster copy needs more loads in flight.

        Its L2 is assumed to be faster in proportion.
        """
        faster = copy_speed / self.copy_speed
        more_in_flight = faster * self.multiprocessors / multiprocessors
        return replace(
            self,
            name=name,
            multiprocessors=multiprocessors,
            clock=clock,
            copy_curve=tuple((kib * more_in_flight, speed * faster) for kib, speed in self.copy_curve),
            l2_speed=self.l2_speed * faster,
        )

    def _share_with(self, in_flight: float) -> float:
        above = bisect(self.copy_curve, (in_flight, math.inf))
        if above in (0, len(self.copy_curve)):
            return self.copy_curve[max(0, above - 1)][1] / self.copy_speed
        (low, slow), (high, fast) = self.copy_curve[above - 1 : above + 1]
        return slow * math.pow(fast / slow, math.log(in_flight / low, high / low)) / self.copy_speed


# The SXM model. Multiprocessors, clocks and shared memory are nominal for every GPU here.
H100 = Gpu(
    name="H100",
    architecture=90,
    multiprocessors=132,
    clock=1.755,
    shared_kib=228,
    # Assumed. It ends at 91% of the rated 3,350 GB/s.
    copy_curve=((0.25, 90), (2, 700), (4, 1200), (8, 2000), (16, 2600), (32, 3050)),
    l2_speed=5490,  # fitted: about the rate of two transposes on a GH200, in pytorch/pytorch#194310
    block_starts=1.65,  # assumed
    trip=652,  # gpu-benches, cuda-latency/h100_pcie.txt
    l1_hit=34,  # the same
    constant_hit=20,  # assumed
    copy_life=990,  # 563 ns, in gpu-benches' one-warp copy, gpu-stream/h200.txt
    turnaround=270,  # what one trip and that copy's instructions leave of it
)

# The model with 80 GB.
A100 = Gpu(
    name="A100",
    architecture=80,
    multiprocessors=108,
    clock=1.41,
    shared_kib=164,
    # gpu-benches, the column "scale" of cuda-stream/a100_80.txt
    copy_curve=((0.5, 157), (2, 581), (4, 1026), (8, 1577), (16, 1732)),
    l2_speed=3120,  # assumed to be 1.8 times a copy's, as on an H100
    block_starts=1.65,  # assumed
    trip=570,  # gpu-benches, gpu-latency/a100_80.txt
    l1_hit=36,  # the same
    constant_hit=20,  # assumed
    copy_life=990,  # 704 ns, from the first point of the curve
    turnaround=352,  # what one trip and that copy's instructions leave of it
)

# Its copy is assumed: 89% of the rated 4,800 GB/s. The curve then lies within 8% of gpu-benches' gpu-stream/h200.txt
# from 4 to 16 KiB in flight, and up to 25% under it with less.
H200 = H100.scaled("H200", multiprocessors=132, clock=1.98, copy_speed=4270)

# Its copy is that of 256 MB of float32 on a GB200, in pytorch/pytorch#194310.
B200 = replace(H100.scaled("B200", multiprocessors=148, clock=1.965, copy_speed=6200), architecture=100)

GPUS = {gpu.name: gpu for gpu in (A100, H100, H200, B200)}

_BY_NAME = {r"A[18]00": A100, r"H[18]00": H100, r"GH200|H200?": H200, r"G?B[123]00": B200}


def nearest(name: str = "", architecture: int | str | None = None) -> Gpu:
    """The GPU to model for a device, by its name, or else by its architecture as Triton gives it: 90, or "gfx942".

    NVIDIA's other GPUs have little bandwidth for each multiprocessor, as an A100 does. Anything else gets the H100.
    """
    for pattern, gpu in _BY_NAME.items():
        if re.search(rf"\b({pattern})\b", name, re.IGNORECASE):
            return gpu
    if not isinstance(architecture, int):
        return H100
    return {9: H100, 10: B200}.get(architecture // 10, A100)
