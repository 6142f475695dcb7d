"""Stored keys and source digests must outlive changes to the code."""

import types

from lucid_triton.configs.keys import code_of, key_of, version_1_key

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
