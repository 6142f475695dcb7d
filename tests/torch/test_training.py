"""`accelerate` stands in the way of every copy in the process, so here it meets the machinery of training."""

import contextlib
import copy
import os
import sys

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts
from torch.utils.data import DataLoader

from lucid_triton.torch import accelerate


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(4, 8, 3, padding=1, padding_mode="reflect"), nn.LayerNorm(8)
        self.linear = nn.Linear(8, 16)

    def forward(self, x):
        x = self.norm(self.convolution(x).roll((1, 2), (2, 3)).permute(0, 2, 3, 1))
        x = self.linear(torch.cat([-x[..., 4:], x[..., :4]], -1)).permute(0, 3, 1, 2)
        return F.pixel_shuffle(x, 2)[..., ::2, ::2].tril()


def new_model():
    torch.manual_seed(0)
    return nn.Sequential(Block(), Block())


def trained(model, forward=None, seed=0):
    """The parameters after two steps."""
    optimizer, generator = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), torch.Generator().manual_seed(seed)
    for _ in range(2):
        optimizer.zero_grad()
        (forward or model)(torch.randn(2, 4, 6, 6, generator=generator)).float().square().mean().backward()
        optimizer.step()
    return [p.full_tensor() if hasattr(p, "full_tensor") else p for p in model.parameters()]


def assert_trains_alike(train, **tolerances):
    expected = train()
    with accelerate(min_bytes=0) as calls:
        result = train()
    assert {"copy_", "roll", "cat", "slice_backward", "pixel_shuffle"} <= calls.moves.keys()
    torch.testing.assert_close(result, expected, **tolerances)


def selective():
    def policy(context, operator, *args, **kwargs):
        saves = operator in (torch.ops.aten.roll.default, torch.ops.aten.reflection_pad2d.default)
        return CheckpointPolicy.MUST_SAVE if saves else CheckpointPolicy.PREFER_RECOMPUTE

    return create_selective_checkpoint_contexts(policy)


@pytest.mark.parametrize(
    "options", [{"use_reentrant": True}, {}, {"context_fn": selective}], ids=["reentrant", "plain", "selective"]
)
def test_checkpointing(options):
    def train():
        model = new_model()
        return trained(model, lambda x: checkpoint(model[1], model[0](x), **{"use_reentrant": False, **options}))

    assert_trains_alike(train)


def test_autocast():
    def train():
        model = new_model()
        return trained(model, torch.autocast("cpu")(model.forward))

    assert_trains_alike(train, rtol=1e-2, atol=1e-3)


def test_channels_last_a_copied_model_and_the_profiler():
    def train():
        model = copy.deepcopy(new_model().to(memory_format=torch.channels_last))
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]):
            return trained(model)

    assert_trains_alike(train)


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, i):
        return F.pad(torch.arange(24.0).view(2, 4, 3).add(i).permute(2, 0, 1).flip(2), (1, 1), "reflect").mT


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*use of fork")
def test_data_loader_workers():
    loader = DataLoader(Images(), batch_size=2, num_workers=2, multiprocessing_context="fork", timeout=60)
    with accelerate(min_bytes=0):
        batches = list(loader)
    torch.testing.assert_close(batches, list(DataLoader(Images(), batch_size=2)), rtol=0, atol=0)


def one_rank(rank, folder):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    def sharded():
        model = new_model()
        for module in *model, model:
            fully_shard(module, mesh=mesh)
        return model

    torch.set_num_threads(1)  # it mends the pool after the fork, which autograd's threads would race to do
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", store=dist.FileStore(f"{folder}/store", 2), rank=rank, world_size=2)
    with contextlib.ExitStack() as stack:
        stack.callback(dist.destroy_process_group)
        mesh = init_device_mesh("cpu", (2,))
        for wrapped in sharded, lambda: nn.parallel.DistributedDataParallel(new_model()):
            assert_trains_alike(lambda wrapped=wrapped: trained(wrapped(), seed=rank))


@pytest.mark.skipif(not (dist.is_available() and sys.platform == "linux"), reason="needs gloo on Linux")
def test_ddp_and_fsdp_on_two_ranks_and_a_process_that_ends_while_enabled(python, tmp_path):
    python(
        f"""
        import torch.distributed.fsdp, torch.multiprocessing
        from lucid_triton.torch import enable
        from tests.torch.test_training import one_rank

        torch.set_num_threads(1)
        torch.multiprocessing.start_processes(one_rank, ({str(tmp_path)!r},), nprocs=2, start_method="fork")
        enable(min_bytes=0)
        kept = torch.ones(2, 3).T.contiguous()
        """,
        CUDA_VISIBLE_DEVICES="",
    )
