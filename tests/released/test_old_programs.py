"""Programs and scripts that were written for the latest release still run."""

import doctest
import inspect
import json
import pkgutil
from pathlib import Path

import numpy as np
import pytest
import torch
import typer

import lucid_triton as lucid
from lucid_triton.cli import app

from .conftest import LATEST


def surface(part):
    return json.loads((LATEST / "surface.json").read_text())[part]


def test_every_parameter_keeps_its_name_place_and_default():
    for name, old in surface("calls").items():
        function = pkgutil.resolve_name(name)
        named = [(place, *each) for place, each in enumerate(old) if "KEYWORD" in each[1] and "VAR" not in each[1]]
        for place, argument, kind, default in named:
            parameters = inspect.signature(function).parameters
            assert argument in parameters, f"{name} lost {argument}"
            now = parameters[argument]
            assert kind == "KEYWORD_ONLY" or (list(parameters).index(argument), now.kind.name) == (place, kind), name
            assert not default or repr(now.default) == default, f"{name} changed the default of {argument}"


def test_every_command_keeps_its_flags():
    for words, flags in surface("flags").items():
        command = typer.main.get_command(app)
        for word in words.split():
            command = command.commands[word]
        assert set(flags) <= {flag for parameter in command.params for flag in parameter.opts}, words


@pytest.mark.parametrize("page", sorted(LATEST.glob("manual/*.txt")), ids=lambda page: page.stem)
def test_the_examples_of_its_manual_give_what_they_showed(page):
    """`breaks.json` has the text of examples that may break, under a name that the changelog has to mention."""
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
    excused = [text for name, text in json.loads((LATEST / "breaks.json").read_text()).items() if name in changelog]
    test = doctest.DocTestParser().get_doctest(page.read_text(), {}, page.name, str(page), 0)
    test.examples = [each for each in test.examples if not any(text in each.source for text in excused)]
    result = doctest.DocTestRunner(verbose=False, optionflags=doctest.IGNORE_EXCEPTION_DETAIL).run(test)
    assert result.attempted and not result.failed


def test_a_torch_tensor_has_the_library_s_methods_inside_fuse():
    x = np.arange(6.0).reshape(2, 3)
    result = lucid.fuse(lambda t: t.pad(1).flip().triu(0, value=3).transpose())(torch.from_numpy(x))
    expected = np.flip(np.pad(x, 1))
    expected[np.tril_indices(4, -1, 5)] = 3
    assert result.is_contiguous() and result.tolist() == expected.T.tolist()
