"""Single PTX instructions, against answers worked out from the instruction set's definitions."""

import pytest

pytest.importorskip("triton")

import numpy as np

from lucid_triton.emulator.batch import Batch
from lucid_triton.emulator.machine import Machine
from lucid_triton.emulator.parse import parse


def run(body):
    """The registers of one warp after `body`, and how many warps issued each instruction."""
    declarations = ".reg .pred %p<3>; .reg .b16 %h<3>; .reg .b32 %r<3>; .reg .b64 %d<3>;"
    machine = Machine(parse(f".visible .entry k(.param .u32 k_0, .param .u64 k_1) {{ {declarations} {body}; ret; }}"))
    batch = Batch(
        machine.registers, np.array([2**32 - 2, 7 << 32 | 5], np.uint64), None, np.zeros(1, int), (1, 1, 1), 32, 0
    )
    issued = np.zeros(len(machine.program.instructions), int)
    with np.errstate(all="ignore"):
        machine.run_batch(batch, issued)
    return batch, issued.tolist()


@pytest.mark.parametrize(
    ("body", "target", "expected"),
    [
        ("add.s32 %r0, 0x7FFFFFFF, 1", "%r0", 0x80000000),
        ("mul.wide.s32 %d0, -3, 0x40000000", "%d0", 2**64 - 3 * 2**30),
        ("mad.wide.u16 %r0, 0xFFFF, 0xFFFF, 1", "%r0", 0xFFFE0002),
        ("mul.hi.u32 %r0, 0xFFFFFFFF, 0xFFFFFFFF", "%r0", 0xFFFFFFFE),
        ("mul.hi.s32 %r0, -1, 1", "%r0", 0xFFFFFFFF),
        ("mul.hi.u64 %d0, -1, -1", "%d0", 2**64 - 2),
        ("mul.hi.s64 %d0, -5, 0x4000000000000000", "%d0", 2**64 - 2),
        ("div.s32 %r0, -7, 2", "%r0", 2**32 - 3),
        ("rem.s16 %h0, -7, 2", "%h0", 0xFFFF),
        ("min.relu.s32 %r0, -7, 2", "%r0", 0),
        ("max.s16x2 %r0, 0xFFFF0005, 0x00018000", "%r0", 0x00010005),
        ("shl.b32 %r0, 1, 32", "%r0", 0),
        ("shl.b16 %h0, 1, 65536", "%h0", 0),
        ("shr.u64 %d0, -1, 64", "%d0", 0),
        ("shr.s32 %r0, -8, 200", "%r0", 0xFFFFFFFF),
        ("shf.r.wrap.b32 %r0, 0x11223344, 0xAABBCCDD, 40", "%r0", 0xDD112233),
        ("shf.r.clamp.b32 %r0, 0x11223344, 0xAABBCCDD, 40", "%r0", 0xAABBCCDD),
        ("shf.l.wrap.b32 %r0, 0x11223344, 0xAABBCCDD, 8", "%r0", 0xBBCCDD11),
        ("shf.l.wrap.b32 %r0, 0x11223344, 0xAABBCCDD, 0", "%r0", 0xAABBCCDD),
        ("bfe.u32 %r0, 0xABCD, 4, 8", "%r0", 0xBC),
        ("bfe.s32 %r0, 0xABCD, 4, 8", "%r0", 0xFFFFFFBC),
        ("bfe.s32 %r0, -1, 4, 0", "%r0", 0),
        ("bfe.u64 %d0, -1, 60, 8", "%d0", 0xF),
        ("bfi.b32 %r0, 0xFEE, 0x11223344, 8, 8", "%r0", 0x1122EE44),
        ("prmt.b32 %r0, 0x33221100, 0x77665544, 0x1746U", "%r0", 0x11774466),
        ("prmt.b32 %r0, 0x00008070, 0, 0x9180U", "%r0", 0xFF800070),
        ("prmt.b32.f4e %r0, 0x33221100, 0x77665544, 7", "%r0", 0x66554433),
        ("prmt.b32.b4e %r0, 0x33221100, 0x77665544, 1", "%r0", 0x66770011),
        ("prmt.b32.rc8 %r0, 0x33221100, 0x77665544, 2", "%r0", 0x22222222),
        ("prmt.b32.rc16 %r0, 0x33221100, 0x77665544, 3", "%r0", 0x33223322),
        ("prmt.b32.ecl %r0, 0x33221100, 0x77665544, 1", "%r0", 0x33221111),
        ("prmt.b32.ecr %r0, 0x33221100, 0x77665544, 2", "%r0", 0x22221100),
        ("clz.b32 %r0, 0x00010001", "%r0", 15),
        ("clz.b64 %r0, 0", "%r0", 64),
        ("brev.b32 %r0, 0x00010003", "%r0", 0xC0008000),
        ("copysign.f32 %r0, 0fBF800000, 0f40000000", "%r0", 0xC0000000),
        ("setp.lt.u32 %p0, %laneid, 9; vote.sync.ballot.b32 %r0, %p0, -1", "%r0", 0x1FF),
        ("setp.lt.u32 %p0, %laneid, 9; vote.sync.all.pred %p1, %p0, -1", "%p1", 0),
        ("lop3.b32 %r0, 0xF0, 0xCC, 0xAA, 0x6A", "%r0", 0x6A),
        ("popc.b64 %r0, -2", "%r0", 63),
        ("cvt.s32.s8 %r0, 0x80", "%r0", 0xFFFFFF80),
        ("mov.b32 %r1, 0x1F0; cvt.s64.s8 %d0, %r1", "%d0", 2**64 - 16),
        ("cvt.s8.s32 %h0, 0x180", "%h0", 0xFF80),
        ("cvt.rzi.s32.f32 %r0, 0fC0200000", "%r0", 2**32 - 2),
        ("cvt.rzi.s32.f32 %r0, 0f7F800000", "%r0", 0x7FFFFFFF),
        ("cvt.rzi.u32.f32 %r0, 0f7FC00000", "%r0", 0),
        ("cvt.rn.f16x2.f32 %r0, 0f3F800000, 0f40000000", "%r0", 0x3C004000),
        ("add.rn.bf16x2 %r0, 0x3F804000, 0x3F804000", "%r0", 0x40004080),
        ("add.rn.f32.bf16 %r0, 0x3F80, 0f40000000", "%r0", 0x40400000),
        ("fma.rn.f32 %r0, 0f40000000, 0f40400000, 0f3F800000", "%r0", 0x40E00000),
        ("setp.lt.s32 %p0, -1, 0; setp.lt.or.u32 %p1, -1, 0, !%p0; selp.b16 %h0, 1, 2, %p1", "%h0", 2),
        ("setp.neu.f32 %p0, 0f7FC00000, 0f7FC00000", "%p0", 1),
        ("setp.ne.f32 %p0, 0f7FC00000, 0f00000000", "%p0", 0),
        ("mov.b64 {_, %r1}, 0x1122334455667788; mov.b32 {%h0, %h1}, %r1; mov.b32 %r0, {%h1, %h0}", "%r0", 0x33441122),
        ("{ .reg .b16 t; cvt.s8.s32 t, -1; } { .reg .b32 t; cvt.s8.s32 t, -2; mov.b32 %r0, t; }", "%r0", 2**32 - 2),
        ("redux.sync.add.s32 %r0, %laneid, -1", "%r0", 496),
        ("shfl.sync.idx.b32 %r0|%p0, %laneid, 7, 31, -1", "%r0", 7),
        ("ld.param.s32 %d0, [k_0]", "%d0", 2**64 - 2),
        ("ld.param.b32 %r0, [k_1+4]", "%r0", 7),
        ("mov.b32 %r0, %r1", "%r0", 0xDEADBEEF),
    ],
)
def test_one_value(body, target, expected):
    assert run(body)[0].full(target).tolist() == [expected] * 32


@pytest.mark.parametrize(
    ("operands", "source"),
    [
        ("bfly.b32 %r0, %laneid, 3, 31", lambda lane: lane ^ 3),
        ("up.b32 %r0, %laneid, 2, 0", lambda lane: lane - 2 if lane >= 2 else lane),
        ("down.b32 %r0, %laneid, 2, 31", lambda lane: lane + 2 if lane < 30 else lane),
    ],
)
def test_shuffles(operands, source):
    assert run(f"shfl.sync.{operands}, -1")[0].full("%r0").tolist() == [source(lane) for lane in range(32)]


def test_diverged_threads_meet_again():
    batch, issued = run(
        "and.b32 %r1, %laneid, 3; mov.b32 %r0, 0;"
        "top: setp.eq.s32 %p0, %r1, 0; @%p0 bra done; add.s32 %r0, %r0, 10; sub.s32 %r1, %r1, 1; bra top;"
        "done: add.s32 %r0, %r0, 1"
    )
    assert batch.full("%r0").tolist() == [1, 11, 21, 31] * 8
    assert issued == [1, 1, 4, 4, 3, 3, 3, 1, 1]


def test_threads_choose_between_arguments():
    batch, _ = run(
        "mov.b64 %d0, k_0; mov.b64 %d1, k_1; setp.lt.u32 %p0, %laneid, 8;"
        "selp.b64 %d2, %d0, %d1, %p0; ld.param.b32 %r0, [%d2]"
    )
    assert batch.full("%r0").tolist() == [2**32 - 2] * 8 + [5] * 24


def test_jump_table():
    batch, _ = run(
        "and.b32 %r1, %laneid, 1; table: .branchtargets even, odd; brx.idx %r1, table;"
        "even: mov.b32 %r0, 5; ret; odd: mov.b32 %r0, 6"
    )
    assert batch.full("%r0").tolist() == [5, 6] * 16


@pytest.mark.parametrize("body", ["add.cc.u32 %r0, 1, 2", "cvt.rz.f16.f32 %h0, 0f3F800000", "mov.u32 %r0, %clock"])
def test_what_is_not_emulated_is_refused_rather_than_guessed(body):
    with pytest.raises(NotImplementedError, match=f"not emulated: {body}"):
        run(body)
