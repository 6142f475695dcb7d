"""A plan from a template is the planner's, for that config. Nothing here compiles or allocates."""

import contextlib
import functools
import itertools
import logging
import math
import operator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from random import Random

import pytest
import torch

import lucid_triton as lucid
from lucid_triton.base.integers import gcd, largest, least, picked
from lucid_triton.base.recording import Tape
from lucid_triton.base.replay import replay_of
from lucid_triton.checking.generate import draw
from lucid_triton.codegen import Config, block_shapes, generate, heuristic
from lucid_triton.codegen.strategies import STRATEGIES
from lucid_triton.configs import keys, lookup, store
from lucid_triton.configs.entries import Trial, Winner
from lucid_triton.engine import plans, templates
from lucid_triton.engine.calls import Call, filled, key_of
from lucid_triton.engine.operands import Operand, results_of
from lucid_triton.engine.tasks import task_of
from lucid_triton.maps import Permute
from lucid_triton.maps.layouts import dense_strides
from lucid_triton.ops import OPS
from lucid_triton.runtime import launch
from lucid_triton.workloads.planning import planned

from ..tuning.samples import EMULATOR, H100, WIDTHS, entry, padding

pytestmark = pytest.mark.emulated
CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _fresh(gpu, caplog):
    caplog.set_level(logging.INFO, templates.__name__)
    plans.cache.clear()
    yield
    plans.cache.clear()
    assert not caplog.get_records("call"), "a recording failed"


def plan(name, shape, arguments, dtype=torch.float16, order=None, misalignment=0):
    op = OPS[name].positional
    call = Call(op, arguments, ((shape, dtype),), key_of(op, arguments))
    return plans.plan_for(call, [Operand(shape, dense_strides(shape, order), dtype, CPU, misalignment)])


def assert_is_the_planners(made):
    (part,) = made.call.built().parts
    task = task_of(part, made.sources, results_of(made.call.built(), made.sources))
    assert (made.results, list(made.reaches)) == (task.results, [source.reach for source in made.sources])
    program = generate(task.transfer, made.choice.config)
    assert made.sizes == program.sizes
    if templates.sketch_of(task.transfer):
        assert made.choice == lookup.choose(task.transfer, CPU)
    assert keys.numbers_of(task.transfer.key_fields()) == keys.numbers_in(keys.key_of(task.transfer))
    template = made.template.program  # whose kernels it will launch
    for ours, theirs in zip(template.kernels, program.kernels, strict=True):
        assert (ours.source, ours.warps) == (theirs.source, theirs.warps)
        assert [p._replace(value=0) for p in ours.parameters] == [p._replace(value=0) for p in theirs.parameters]


def entry_with(winner, work):
    fields = {"structure": work.describe(), "sizes": work.sizes, "transfer": keys.key_of(work)}
    fields |= {"default": heuristic(work), "best": winner, "general": winner}
    trials = Trial(str(heuristic(work)), "ok", 2.0), Trial(str(winner.config), "ok", 1.0)
    return replace(entry(None, EMULATOR), **fields, trials=trials)


def widths(rng):
    return (0, 0), (rng.randint(0, 2), 1), (rng.randint(1, 3), rng.randint(0, 3))


# For each strategy: an op, its arguments, sizes for the last two axes, and the order of the axes in memory.
FAMILIES = {
    "gather": ("pad", lambda r: (widths(r), "symmetric", 0, None), (1, 40), None),
    "words": ("pad", lambda r: (((0, 0), (1, r.randint(1, 3)), (0, 8)), "constant", 0, None), (8, 96, 8), None),
    "rows": ("pad", lambda r: (widths(r), "reflect", 0, None), (100, 900), None),
    "staged": ("pad", lambda r: (widths(r), "edge", 0, None), (5, 20), None),
    "borders": ("pad", lambda r: (widths(r), "wrap", 0, None), (40, 60, 2), None),
    "interleave": ("tile", lambda r: ((1, r.randint(1, 3), 2), True), (16, 96, 16), None),
    "triangle": ("triu", lambda r: (r.randint(-3, 3), 0), (9, 60), None),
    "replicate": ("tile", lambda r: ((r.randint(40, 90), 1, 1), False), (3, 9), None),
    "reduce": ("tile", lambda r: ((r.randint(200, 900), 1, 1), False), (8, 64, 8), None),
    "permute": ("pad", lambda r: (widths(r), "constant", 0, None), (100, 900), (0, 2, 1)),
    "transpose": ("roll", lambda r: (r.randint(1, 5), 0), (64, 400, 8), (0, 2, 1)),
}
OTHER = ("flip", lambda r: (0,), (3, 70), (0, 2, 1))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_bound_plan_is_what_the_planner_makes(strategy, monkeypatch):
    def choose(work, device):
        offered = block_shapes(work)
        return lookup.Choice(next((c for c in offered if c.strategy == strategy), offered[0]), "heuristic")

    monkeypatch.setattr(templates, "sketch_of", lambda work: None)  # so that sums take this config too
    monkeypatch.setattr(lookup, "choose", choose)
    rng, (name, arguments, sizes, order), bound = Random(0), FAMILIES.get(strategy, OTHER), []
    for turn in range(130):
        inner = rng.randrange(*sizes), rng.randrange(*sizes)
        around_2_to_31 = 2**31 // math.prod(inner) + rng.randint(-2, 2)
        outer = rng.randint(300, 500) if turn < 60 else rng.choice([0, 1, 2, 400, around_2_to_31, around_2_to_31 // 2])
        misalignment = 0 if turn < 90 else 2 * rng.randrange(8)
        forward = plan(name, (outer, *inner), arguments(rng), order=order, misalignment=misalignment)
        bound += [made for made in (forward, plans.gradient_of(forward)) if isinstance(made, templates.Bound)]
    for made in bound:
        assert_is_the_planners(made)
    assert sum(made.choice.config.strategy == strategy for made in bound) >= 10


def test_a_bound_plan_reshapes_and_converts_as_the_planner_does():
    def windows(m):
        batch, height, width, channels = m.shape
        rolled = m.resample(1, height, 3, rule="wrap").resample(2, width + 7, -2).cast("float16", "float32")
        return rolled.reshape((batch, height // 7, 7, width // 7 + 1, 7, channels)).then(Permute((0, 1, 3, 2, 4, 5)))

    rng, bound = Random(0), []
    for _ in range(60):
        shape = rng.randint(20, 30), 7 * rng.randint(5, 7), 7 * rng.randint(5, 7), 8 * rng.randint(9, 12)
        call = Call(windows, (), ((shape, torch.float16),), key_of(windows, ()))
        forward = plans.plan_for(call, [Operand(shape, dense_strides(shape), torch.float16, CPU)])
        bound += [made for made in (forward, plans.gradient_of(forward)) if isinstance(made, templates.Bound)]
    for made in bound:
        assert_is_the_planners(made)
    assert len(bound) > 90


def varied(made, rng):
    """The call and the sources of a plan, with other sizes, strides, alignments and integers."""
    call, sources = made.call, []
    sizes = {n: n + rng.randrange(4) * (n > 2) for source in made.sources for n in source.shape}
    for shape, strides, dtype, device, _, _ in made.sources:
        shape, order = tuple(sizes[n] for n in shape), sorted(range(len(shape)), key=lambda axis: -strides[axis])
        misalignment = rng.choice([0, 0, rng.randrange(0, 16, dtype.itemsize)])
        sources.append(Operand(shape, dense_strides(shape, tuple(order)), dtype, device, misalignment))
    arguments = filled(call.arguments, iter([n + (rng.random() < 0.1) for n in call.plain.integers]))
    inputs = tuple((source.shape, source.dtype) for source in sources)
    return Call(call.op, arguments, inputs, key_of(call.op, arguments), call.listed), sources


@pytest.mark.parametrize("name", [*(name for name, op in OPS.items() if not op.view), "fuse"])
def test_bound_plans_of_random_calls_are_what_the_planner_makes(name, caplog):
    rng, bound = Random(0), []
    for workload in (draw(rng, [name]).workload for _ in range(4)):
        tensors = [spec.empty("cpu") for spec in workload.inputs[:9]]
        first = plans.planned(functools.partial(workload.call(), tensors if workload.takes_list else tensors[0]))
        for _ in range(12 if first.call.plain else 0):
            with contextlib.suppress(ValueError):  # the op refuses these numbers
                forward = plans.plan_for(*varied(first, rng))
                bound += [made for made in (forward, plans.gradient_of(forward)) if isinstance(made, templates.Bound)]
    for made in bound:
        assert_is_the_planners(made)
    assert bound
    caplog.clear()  # a join's lesser pieces may ask the heuristic, which cannot be recorded


def test_out_takes_one_bound_plan_which_refuses_what_does_not_fit():
    for n in 300, 310, 320, 330:
        x, before = torch.empty(3, n), len(plans.cache)
        made = plans.planned(functools.partial(lucid.pad, x, 1, axes=1, out=torch.empty(3, n + 2)))
    assert isinstance(made, templates.Bound) and len(plans.cache) == before + 1
    for shape in (3, 352), (4, 342), (2, 342):
        with pytest.raises(ValueError, match=r"the result has shape \(3, 342\)"):
            plans.planned(functools.partial(lucid.pad, torch.empty(3, 340), 1, axes=1, out=torch.empty(shape)))


def test_a_change_to_the_callers_list_reaches_no_kept_arguments():
    op, widths = OPS["pad"].positional, [71, 72]
    known = key_of(op, ((widths,), "edge"))
    widths[0] = 0
    assert known.values == (((71, 72),), "edge")


def test_threads_share_templates():
    def some(seed):
        return [plan("pad", (8, Random(seed * 99 + i).randint(900, 4000)), (3, "reflect", 0, 1)) for i in range(40)]

    with ThreadPoolExecutor(4) as pool:
        bound = [made for each in pool.map(some, range(4)) for made in each if isinstance(made, templates.Bound)]
    assert len(bound) > 100
    for made in bound:
        assert_is_the_planners(made)


def test_an_op_that_reads_its_sizes_is_right_and_soon_stops_being_recorded():
    def by_table(m):
        return m.resample(0, list(range(1000))[m.shape[0]] + 1)

    for n in range(2, 60):
        call = Call(by_table, (), (((n,), torch.int8),), key_of(by_table, ()))
        assert plans.plan_for(call, [Operand((n,), (1,), torch.int8, CPU)]).results[0].shape == (n + 1,)
    (family,) = templates._families.values()
    assert family.templates <= templates._FREE_TEMPLATES


def test_a_recording_that_fails_is_logged_once_and_the_planner_takes_over(caplog):
    def by_type(m):
        return m.resample(0, m.shape[0] + (1 if type(m.shape[0]) is int else 2))

    for n in range(20, 25):
        call = Call(by_type, (), (((n,), torch.int8),), key_of(by_type, ()))
        assert plans.plan_for(call, [Operand((n,), (1,), torch.int8, CPU)]).results[0].shape == (n + 1,)
    (record,) = caplog.records
    assert "no template for [fill]" in record.message and "another plan" in str(record.exc_info[1])
    caplog.clear()


def test_a_brief_call_takes_the_config_of_a_larger_one_and_never_of_a_smaller(monkeypatch):
    asked, choose = [], lookup.choose
    monkeypatch.setattr(lookup, "choose", lambda work, device: asked.append(work.sizes[0]) or choose(work, device))
    for rows in 500, 501, 70, 130, 1100, 700, 9001, 4501, 4701:  # the last three write over 8 MiB
        plan("pad", (rows, 1000), (3, "reflect", 0, 1))
    assert asked == [500, 501, 1100, 9001, 4501]


def test_a_gradient_has_the_same_bits_whatever_ran_before():
    def gradient(rows):
        x = torch.zeros(rows, 16, requires_grad=True)
        y = lucid.pad(x, 20, "edge")
        return torch.autograd.grad(y, x, torch.randn(y.shape, generator=torch.Generator().manual_seed(0)))[0]

    alone = gradient(16)
    plans.cache.clear()
    assert torch.equal([gradient(rows) for rows in (257, 256, 16)][-1], alone)


SUMS = {
    "edge": lambda r: plan("pad", (r.randint(8, 300), r.randint(14, 18)), (20, "edge", 0, None)),
    "reflect": lambda r: plan("pad", (r.randint(900, 2000), r.randint(7, 40), 28), (1, "reflect", 0, (1, 2))),
    "repeat": lambda r: plan("repeat", (r.randint(100, 200), r.randint(500, 999)), (r.randint(2, 3), 1)),
    "tile": lambda r: plan("tile", (1, 8 * r.randint(20, 60)), ((r.randint(500, 9000), 1), False)),
}


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("kind", SUMS)
def test_a_sum_gets_the_config_that_it_would_get_alone(kind, stored, monkeypatch, tmp_path):
    monkeypatch.setenv("LUCID_TRITON_CACHE", str(tmp_path))
    rng = Random(0)
    for _ in range(3 * stored):
        work = plans.gradient_of(SUMS[kind](rng)).transfer
        store.save(entry_with(Winner.of(replace(block_shapes(work)[-1], cache="stream"), work), work))
    made = [plans.gradient_of(SUMS[kind](rng)) for _ in range(80)]
    assert [each.choice for each in made] == [lookup.choose(each.transfer, CPU) for each in made]
    assert sum(isinstance(each, templates.Bound) for each in made) > 40
    assert not stored or any(each.choice.config.cache == "stream" for each in made)


def test_random_sums_get_a_config_that_runs_them_and_is_seldom_their_own():
    tasks = [task for seed in range(250) for task in planned(draw(Random(seed)).workload).tasks if not task.empty]
    sums = [task.transfer for task in tasks if templates.sketch_of(task.transfer)]
    choices = [lookup.choose(work, CPU) for work in sums]
    assert all(generate(work, choice.config).kernels for work, choice in zip(sums, choices, strict=True))
    assert sum(choice.tried is None for choice in choices) < len(sums) / 10


def test_a_sum_that_its_sketchs_config_cannot_run_gets_one_of_its_own(monkeypatch):
    monkeypatch.setattr(lookup, "_typical", lambda sketch, gpu: ((1,), Config("words")))
    made = [plans.gradient_of(plan("repeat", (99, width), (2, 0))) for width in range(520, 600)]
    assert [each.choice for each in made] == [lookup.choose(each.transfer, CPU) for each in made]
    assert {each.choice.tried for each in made} == {None, (Config("words"),)}


def test_small_planes_of_any_size_take_few_templates():
    rng = Random(0)
    for _ in range(100):
        shape = rng.randint(2000, 4000), rng.randint(7, 28), rng.randint(17, 28)
        plan("pad", shape, (((0, 0), (1, 1), (1, 1)), "constant", 0, None))
    (family,) = templates._families.values()
    assert family.templates <= 4


def test_the_number_of_templates_is_bounded(monkeypatch):
    monkeypatch.setattr(templates, "MOST_TEMPLATES", 3)
    for rank in range(1, 8):
        for n in 70, 90:
            plan("flip", (n, *[2] * rank), (0,))
        assert sum(family.templates for family in templates._families.values()) < 3


def test_a_stored_winner_for_the_exact_shape_still_wins(monkeypatch, tmp_path):
    monkeypatch.setenv("LUCID_TRITON_CACHE", str(tmp_path))
    store.save(stored := entry(padding(4096, 300), EMULATOR))
    shapes = [(rows, 300) for rows in (4090, 4100, 4098, 4094, 4096, 4102)]
    made = [plan("pad", shape, (WIDTHS, "constant", 0, None), torch.int32) for shape in shapes]
    assert (made[4].choice.origin, made[4].choice.config) == ("tuned", stored.best.config)
    assert isinstance(made[5], templates.Bound) and made[5].choice.origin == "nearest"


@pytest.mark.parametrize("key_of_entry", [keys.key_of, keys.version_1_key])
def test_other_work_of_an_entrys_sizes_is_bound(key_of_entry, monkeypatch, tmp_path):
    monkeypatch.setenv("LUCID_TRITON_CACHE", str(tmp_path))
    work = padding(4096, 300)
    store.save(replace(entry(work, EMULATOR), transfer=key_of_entry(work)))
    asked, choose = [], lookup.choose
    monkeypatch.setattr(lookup, "choose", lambda work, device: asked.append(work) or choose(work, device))
    lengths = 290, 294, 298, 300, 286
    made = {n: plan("pad", (4096, n), (((0, 0), (1, 301 - n)), "constant", 0, None), torch.int32) for n in lengths}
    assert {each.transfer.sizes for each in made.values()} == {work.sizes}
    assert [n for n in lengths if made[n].choice.origin == "tuned"] == [300]
    assert [n for n in lengths if isinstance(made[n], templates.Bound)] == [298, 286]
    assert len(asked) == (3 if key_of_entry is keys.key_of else 5)  # a digest shows no numbers


def test_batches_that_share_an_entry_are_bound_with_its_winner(monkeypatch, tmp_path):
    def stacked(length):
        pieces = [torch.empty(rows, 64) for rows in (length, 200, length + 1)]
        return plans.planned(lambda: lucid.pad_stack(pieces))

    monkeypatch.setenv("LUCID_TRITON_CACHE", str(tmp_path))
    work = stacked(100).transfer
    winner = Winner.of(replace(heuristic(work), cache="stream"), work)
    store.save(entry_with(winner, work))
    made = [stacked(length) for length in range(101, 110)]
    assert {(each.choice.origin, each.choice.config) for each in made} == {("tuned", winner.config)}
    for each in made[2:]:
        assert_is_the_planners(each)


@pytest.mark.parametrize(
    ("target", "stored_rows", "asked_for", "served"),
    [(H100, 1000, [], []), (EMULATOR, 100_000, [], []), (EMULATOR, 20_000, [1500], [4000, 4001])],
)
def test_entries_part_only_the_brief_calls_that_they_may_serve(
    target, stored_rows, asked_for, served, monkeypatch, tmp_path
):
    monkeypatch.setenv("LUCID_TRITON_CACHE", str(tmp_path))
    store.save(entry(padding(stored_rows, 300), target))
    asked, choose = [], lookup.choose
    monkeypatch.setattr(lookup, "choose", lambda work, device: asked.append(work.sizes[0]) or choose(work, device))
    made = {n: plan("pad", (n, 300), (WIDTHS, "constant", 0, None), torch.int32) for n in (4000, 4001, 1500, 700, 300)}
    assert asked == [4000, 4001, *asked_for]
    assert [n for n in made if made[n].choice.origin == "nearest"] == served


def test_bound_plans_run_and_a_warm_call_plans_nothing(monkeypatch):
    for n in 300, 310, 320, 330:
        x = torch.randn(3, n, requires_grad=True)
        with plans.capture() as used:
            y = lucid.pad(x, (n // 100, 2), "reflect", axes=1)
            (gradient,) = torch.autograd.grad(y, x, y.detach())
        expected = torch.nn.functional.pad(x, (3, 2), "reflect")
        assert torch.equal(y, expected) and torch.equal(gradient, torch.autograd.grad(expected, x, y.detach())[0])
    assert [type(made) for made in used] == [templates.Bound] * 2
    monkeypatch.setattr(
        lucid.api.dispatch, "new_plan", lambda *_: pytest.fail("the key of a warm call is not the plan's")
    )
    monkeypatch.setattr(launch, "launcher", lambda *_: pytest.fail("a warm call loads its kernel again"))
    for n in 300, 310, 320, 330:
        lucid.pad(torch.randn(3, n), (3, 2), "reflect", axes=1)


def puzzle(a, b, c):
    """Every kind of thing that the planner does with a size."""
    low, rest = divmod(a * b - c, abs(b) + 1)
    step = gcd(16, a, c) if a > c else (b | 1).bit_length()
    if rest and min(a, b) != max(c, 2):
        low = (low << (step & 3)) ^ -a
    return low % step, ~rest >> 1, (7, 8, 9)[c % 3], a == b, 5 // (c or 1)


def test_a_replay_gives_what_the_code_would_or_declines():
    rng, replayed = Random(0), 0
    for _ in range(60):
        tape = Tape([rng.randint(0, 5), rng.randint(-4, 4), rng.randint(-4, 4)], sizes=1)
        outputs = puzzle(*tape.inputs)
        replay = replay_of(tape, outputs)
        for numbers in ([rng.randint(0, 5), rng.randint(-4, 4), rng.randint(-4, 4)] for _ in range(100)):
            if isinstance(result := replay(numbers), tuple):
                replayed += 1
                assert result == puzzle(*numbers)
    assert replayed > 100


def random_program(rng):
    """Of three numbers. It branches, and reaches the same values in different ways."""
    binary = [operator.add, operator.sub] * 3 + [operator.mul, operator.and_, largest, least, gcd]
    binary += [operator.or_, operator.xor, lambda a, b: a >> abs(b), lambda a, b: a << (b & 3), lambda a, b: ~a]
    binary += [lambda a, b: a.bit_length(), lambda a, b: int(a) * b]
    binary += [lambda a, b: a // (b or 1), lambda a, b: a % (b or 1), lambda a, b: picked((a, b, 3), a % 3)]
    binary += [lambda a, b: a % b % b if b > 0 else b, lambda a, b: int(a % b < b) if b else 2]
    tests = operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne
    binary += [lambda a, b, test=test: a + 1 if test(a, b) else b for test in tests]
    steps = [(rng.choice(binary), rng.randrange(n), rng.randrange(n)) for n in range(7, 25)]

    def program(*numbers):
        values = [-1, 0, 1, 2, *numbers]
        for function, a, b in steps:
            values.append(function(values[a], values[b]))
        return tuple(values)

    return program


def test_what_a_record_infers_holds_for_all_numbers_that_pass_its_guards():
    rng, every, replayed = Random(0), list(itertools.product(range(4), range(-2, 4), range(-2, 4))), 0
    for _ in range(150):
        program, first = random_program(rng), rng.choice(every)
        tape = Tape(first, sizes=1)
        outputs = program(*tape.inputs)
        replay = replay_of(tape, outputs)
        assert replay(first) == program(*first)
        for numbers in every:
            if isinstance(result := replay(numbers), tuple):
                replayed += 1
                assert result == program(*numbers)
    assert replayed > 1500


def test_a_number_that_a_cache_kept_from_an_earlier_tape_is_a_constant():
    (kept,) = Tape([6]).inputs
    tape = Tape([4])
    (n,) = tape.inputs
    replay = replay_of(tape, (kept * n, gcd(kept, n), kept > n))
    assert replay([3]) == (18, 3, True)
    assert replay([7]) == 0


@pytest.mark.parametrize("kind", ["shifted windows", "copies of a row"])
def test_a_bound_plan_inverts_and_shares_loads_as_the_planner_does(kind, monkeypatch):
    def windows(m):
        batch, channels, height, width = m.shape
        rolled = m.resample(2, height, 3, rule="wrap").resample(3, width, 3, rule="wrap")
        return rolled.reshape((batch, channels, height // 7, 7, width // 7, 7)).then(Permute((0, 2, 4, 3, 5, 1)))

    def copies(m):
        return m.resample(3, m.shape[3] * (m.shape[0] - 18), rule="wrap")

    def choose(work, device):
        return lookup.Choice(next(c for c in block_shapes(work) if c.tile > 1), "heuristic")

    monkeypatch.setattr(lookup, "choose", choose)
    rng, op, bound = Random(0), windows if kind == "shifted windows" else copies, []
    for _ in range(60):
        shape = rng.randint(20, 27), 8 * rng.randint(9, 12), 28 * rng.randint(1, 2), 7 * rng.randrange(9, 15, 2)
        call = Call(op, (), ((shape, torch.float16),), key_of(op, ()))
        made = plans.plan_for(call, [Operand(shape, dense_strides(shape), torch.float16, CPU)])
        bound += [made] * isinstance(made, templates.Bound)
    for made in bound:
        assert_is_the_planners(made)
    assert len(bound) >= 10
