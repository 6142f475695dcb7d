"""Random calls against the oracle and against the laws of a linear map: many on the CPU path, fewer on the kernels."""

from dataclasses import replace
from random import Random

import pytest
import torch
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

import lucid_triton as lucid
from lucid_triton.checking import compare, poisoned
from lucid_triton.checking.configs import drawing
from lucid_triton.checking.generate import OPS, draw
from lucid_triton.workloads import leaves, random_like
from lucid_triton.workloads.tensors import randomize


@pytest.fixture
def for_all(request, device):
    """Runs a check on seeded random cases and configs. Most need a compile, so the kernels get fewer."""

    def run(check, ops=OPS, *, cpu, kernels):
        if request.node.callspec.params["device"] == "cpu":
            rngs, count, phases = st.randoms(use_true_random=False), cpu, [Phase.generate, Phase.shrink]
        else:  # Few examples should be unlike one another, and `check --fuzz` is the quicker way to shrink them.
            rngs, count, phases = st.sampled_from(range(kernels)), kernels, [Phase.generate]
            rngs = rngs.map(lambda n: Random(f"{request.node.name}{n}"))

        @settings(
            max_examples=count,
            phases=phases,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        )
        @given(rngs.map(lambda rng: draw(rng, ops)))
        def each(case):
            with drawing(Random(case.workload.key)) as configs:
                note(case.line(device))
                try:
                    check(case)
                finally:
                    note(f"configs: {', '.join(map(str, configs))}")

        each()

    return run


def differentiable(workload):
    """The same call in float32, with fills of zero: a linear map."""
    steps = [{k: v for k, v in stage.items() if k not in ("value", "fill", "dtype")} for stage in workload.file_steps]
    args = {"steps": steps} if workload.op == "fuse" else {k: v for k, v in steps[0].items() if k != "op"}
    others = tuple(replace(spec, dtype="float32") for spec in workload.others)
    return replace(workload, dtype="float32", args=args, others=others)


@pytest.mark.parametrize("op", sorted(set(OPS)))
def test_values_and_gradients_match_the_oracle(for_all, device, op):
    def check(case):
        assert not (mismatch := case.check(device)), str(mismatch)

    for_all(check, [op], cpu=20 + 10 * OPS.count(op), kernels=2 + OPS.count(op))


def test_the_gradient_is_the_adjoint_and_its_gradient_is_the_op_again(for_all, device):
    def check(case):
        workload = differentiable(case.workload)
        x = workload.empty(device)
        inputs = [randomize(tensor, i, whole_up_to=9).requires_grad_() for i, tensor in enumerate(leaves(x))]
        with poisoned():
            y = leaves(workload.call()(x))
            upstream = [random_like(each).requires_grad_() for each in y]
            gradients = torch.autograd.grad(y, inputs, upstream, create_graph=True)
            second = torch.autograd.grad(gradients, upstream, [tensor.detach() for tensor in inputs])
        pulled_back = sum((g.double() * tensor).sum() for g, tensor in zip(gradients, inputs, strict=True))
        assert sum((each.double() * given).sum() for each, given in zip(y, upstream, strict=True)) == pulled_back
        assert all(map(torch.equal, second, y))

    for_all(check, cpu=80, kernels=4)


def test_a_second_derivative_has_no_fill(device):
    for call in (lambda x: lucid.pad(x, 1, value=5), lambda x: lucid.triu(x, value=torch.inf)):
        x = torch.ones(3, 3, device=device, requires_grad=True)
        y = call(x)
        upstream = torch.ones_like(y, requires_grad=True)
        (gradient,) = torch.autograd.grad(y, x, upstream, create_graph=True)
        assert torch.equal(torch.autograd.grad(gradient.sum(), upstream)[0], (y == 1).float())


def test_a_fused_chain_equals_its_ops_one_by_one(for_all, device):
    def check(case):
        workload = case.workload
        x = workload.random(device)
        with poisoned():
            fused, separate = workload.call()(x), workload.call(fused=False)(x)
        assert not (mismatch := compare(fused, separate, any_nan=workload.converts)), str(mismatch)

    for_all(check, ["fuse"], cpu=120, kernels=3)
