"""Stored keys and source digests must outlive changes to the code."""

import types

import torch

from lucid_triton.configs.keys import as_spelled_now, code_of, key_of, version_1_key
from lucid_triton.maps import Band, IndexMap, Layout, lower

from .samples import padding


def test_a_key_is_spelled_out_and_the_first_release_s_digest_is_still_known():
    assert key_of(padding()) == (
        "v2 axes=[(dst_stride=302 size=4096 src_stride=300) "
        "(dst_stride=1 size=302 src_stride=1 steps=[(length=300 rule=fill size=302 start=-1)])] "
        "itemsize=4 src_span=[0 1228800]"
    )
    assert version_1_key(padding()) == "2c0e5aae35d9a27e"


def test_work_that_the_first_release_could_not_do_matches_none_of_its_entries():
    cast = types.SimpleNamespace(key_fields=lambda: padding().key_fields() | {"cast": "float16"})
    other = types.SimpleNamespace(key_fields=lambda: {"pieces": 3})
    assert version_1_key(cast) is version_1_key(other) is None
    assert "cast=float16" in key_of(cast) and key_of(other) == "v2 pieces=3"


def test_a_source_digest_covers_code_and_strings_but_no_prose():
    source = '''"""The module's docstring.

Its second paragraph."""


def f(x):
    """It's #1."""
    # An open " quote
    return g("a # b", x)  # it's so
'''
    assert code_of(source) == 'def f(x):\n    return g("a # b", x)'


def test_a_resample_that_does_nothing_leaves_a_triangle_s_key_alone_and_its_stored_key_is_still_read():
    square, layout = IndexMap.identity((8, 8)), Layout((8, 8), (8, 1))
    bare, padded = (
        key_of(lower(m.then(Band(True, 0, 0)), layout, layout, torch.float32)) for m in (square, square.resample(0, 8))
    )
    assert bare == padded == as_spelled_now(bare.replace(" rule=band", " pair=1 rule=band"))
