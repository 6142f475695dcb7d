"""Every strategy, and every value of every choice that tuning makes, against the oracle.

Each config costs a compile, so by default a case takes two. With `--all-configs` it takes every block shape.
"""

from dataclasses import replace

import pytest

from lucid_triton.codegen import Config, Unsupported, block_shapes, generate, heuristic, search_space, writer
from lucid_triton.codegen.config import CACHE_HINTS
from lucid_triton.codegen.expr import ZERO
from lucid_triton.codegen.strategies import STRATEGIES
from lucid_triton.engine import plans

from .cases import CASES, chain, pad

EACH = [
    pytest.param(strategy, case, id=f"{strategy}: {name}", marks=[pytest.mark.smoke] * (i == 0))
    for strategy, cases in CASES.items()
    for i, (name, case) in enumerate(cases.items())
]


def transfers_of(case):
    """Found on the CPU path, so nothing compiles."""
    with pytest.MonkeyPatch.context() as patch, plans.capture() as used:
        patch.setenv("LUCID_TRITON_BACKEND", "auto")
        assert case.check() is None
    return [plan.transfer for plan in used]


def check(case, device, strategy, pick):
    """Runs `case` with `pick(transfer, the strategy's configs)` wherever it has any. Returns the configs that ran."""
    ran = []

    def choose(transfer):
        offered = [config for config in block_shapes(transfer) if config.strategy == strategy]
        ran.extend([pick(transfer, offered)] if offered else [])
        return ran[-1] if offered else heuristic(transfer)

    with plans.forcing(choose):
        mismatch = case.check(device)
    assert not mismatch, f"{mismatch}\nwith {', '.join(map(str, ran))}\n{case.line(device)}"
    assert ran, f"{strategy} offers nothing for this case"
    return ran


def test_every_strategy_has_cases():
    assert set(CASES) == set(STRATEGIES)


@pytest.mark.parametrize(("strategy", "case"), EACH)
def test_the_likeliest_config(kernel_device, strategy, case):
    check(case, kernel_device, strategy, lambda _, offered: offered[0])


@pytest.mark.parametrize(("strategy", "case"), EACH)
def test_other_configs(kernel_device, request, strategy, case):
    """The cases of a strategy take turns through its block shapes, warps, cache hints and exact sizes."""
    number = list(CASES[strategy].values()).index(case)

    def nth(turn):
        def pick(transfer, offered):
            shape = replace(offered[(turn + 1) % len(offered)], cache=CACHE_HINTS[(turn + 1) % 3], exact=turn % 2 == 0)
            resized = replace(shape, warps=(2, 8, 4)[turn % 3])
            return resized if resized in search_space(transfer) else shape

        return pick

    for turn in range(number, number + (8 if request.config.getoption("--all-configs") else 1)):
        check(case, kernel_device, strategy, nth(turn))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_64_bit_indices(kernel_device, monkeypatch, strategy):
    monkeypatch.setattr(writer, "NARROW", 0)
    check(list(CASES[strategy].values())[1], kernel_device, strategy, lambda _, offered: offered[0])


@pytest.mark.parametrize(("strategy", "dtype"), [("transpose", "int8"), ("interleave", "int16")])
def test_a_negative_fill_with_sizes_compiled_in(kernel_device, strategy, dtype):
    steps = [("pad", {"pad_width": [[1, 0], [0, 0]], "value": -4}), ("tile", {"reps": [1, 2]})]
    cases = {"transpose": pad((16, 16), dtype, [[16, 0]], value=-4, layout={"order": (1, 0)})}
    case = cases.get(strategy) or chain((3, 16), dtype, *steps)
    check(case, kernel_device, strategy, lambda _, offered: replace(offered[0], exact=True))


@pytest.mark.emulated
def test_a_cell_that_is_stored_twice_is_caught(gpu, monkeypatch):
    """Here a second block repeats the work of the first, so the result is right."""
    finish = writer.Writer.finish
    monkeypatch.setattr(writer.Writer, "block_id", lambda w: ZERO)
    monkeypatch.setattr(writer.Writer, "finish", lambda w, name, method, blocks: finish(w, name, method, 2))
    assert "is a race on a GPU" in str(pad((5,), "int16", [[1, 1]]).check())


@pytest.mark.smoke
def test_the_interpreter_agrees(interpreted):
    script = """
        from tests.kernels.test_strategies import CASES, check
        for strategy, cases in CASES.items():
            case = next(case for case in cases.values() if case.workload.dtype != "bfloat16")
            print(check(case, "cpu", strategy, lambda _, offered: offered[0])[0].strategy)
    """
    assert interpreted(script).split() == list(CASES)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_search_space_starts_with_the_heuristic_and_varies_every_choice(strategy):
    transfers = transfers_of(next(iter(CASES[strategy].values())))
    transfer = next(t for t in transfers if any(config.strategy == strategy for config in block_shapes(t)))
    space = search_space(transfer)
    assert space[0] == heuristic(transfer)
    assert len(set(space)) == len(space)
    own = [config for config in space if config.strategy == strategy]
    assert all(len({getattr(config, name) for config in own}) > 1 for name in ("warps", "unroll", "cache", "exact"))
    for config in own[::7]:
        assert all(compile(kernel.source, kernel.name, "exec") for kernel in generate(transfer, config).kernels)


@pytest.mark.parametrize("strategy", [*sorted(set(STRATEGIES) - {"gather"}), "no such strategy"])
def test_a_strategy_refuses_what_it_cannot_run(strategy):
    transfer = transfers_of(CASES["gather"]["no view has the map's shape"])[0]
    with pytest.raises(Unsupported):
        generate(transfer, Config(strategy))
