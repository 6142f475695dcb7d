"""What importing the library loads, where its private dependencies live, and what a type checker sees."""

import ast
import re
from pathlib import Path

from . import stubs

PACKAGE = Path(__file__).parents[1] / "lucid_triton"


def test_the_import_loads_only_what_a_call_needs(python):
    loaded = python("import sys, lucid_triton; print(*sys.modules)").split()
    heavy = re.compile(r"(lucid_triton\.(report|cli|emulator|qualify)|triton|einops|typer|matplotlib|sympy)\b")
    assert not list(filter(heavy.match, loaded))


def dotted(node):
    return f"{dotted(node.value)}.{node.attr}" if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def test_private_names_of_other_libraries_live_in_compat():
    found = []
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("compat/*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            names = [dotted(node)] if isinstance(node, ast.Attribute) else []
            if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
                names = [f"{getattr(node, 'module', '')}.{alias.name}".strip(".") for alias in node.names]
            private = re.compile(r"(torch|triton|einops)\.(?!ops\.)(.*\.)?_[^_]")
            found += [f"{path.relative_to(PACKAGE)}: {name}" for name in names if private.match(name)]
    assert not found


def test_the_stub_is_current():
    for path, text in stubs.texts().items():
        assert ast.dump(ast.parse(path.read_text())) == ast.dump(ast.parse(text)), "run `make stubs`"
