"""Building a C++ library once, and never handing out a damaged one."""

import ctypes
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from lucid_triton.base.libraries import built_library

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")


@pytest.fixture
def build(tmp_path):
    source, header = tmp_path / "answer.cpp", tmp_path / "answer.h"
    source.write_text('#include "answer.h"\nextern "C" int answer() { return FIRST + SECOND; }\n')
    header.write_text("#define FIRST 40\n")
    return lambda second=2, folder=tmp_path / "kept", key="": built_library(
        "answer", [source, header], [f"-DSECOND={second}"], folder, key
    )


def answer(library):
    return ctypes.CDLL(str(library)).answer()


def test_it_is_built_once_for_each_source_argument_and_key(build, tmp_path, monkeypatch):
    with ThreadPoolExecutor(3) as pool:
        (first,) = set(pool.map(build, [2, 2, 2]))
    assert (answer(first), answer(build(3))) == (42, 43) and build(key="other") != first
    (tmp_path / "answer.h").write_text("#define FIRST 50\n")
    last = build()
    monkeypatch.setenv("CXX", "false")
    assert answer(last) == 52 and build() == last and len(list(last.parent.iterdir())) == 4


@pytest.mark.parametrize("damage", [lambda code: code[: len(code) // 2], lambda code: b"", lambda code: code[::-1]])
def test_a_damaged_library_is_built_again(build, damage):
    library = build()
    library.write_bytes(damage(library.read_bytes()))
    assert answer(build()) == 42


def test_a_folder_that_cannot_be_made_is_no_obstacle(build, tmp_path):
    assert answer(build(folder=tmp_path / "answer.h" / "kept")) == 42


def test_a_failure_names_its_cause(build, monkeypatch):
    with pytest.raises(OSError, match="undeclared_name"):
        build("undeclared_name")
    monkeypatch.setenv("CXX", "no-such-compiler -O2")
    with pytest.raises(OSError, match=r"no C\+\+ compiler named 'no-such-compiler'"):
        build()
