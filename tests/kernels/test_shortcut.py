"""The way past Triton's Python launcher, for each form that the layer below may have."""

from types import SimpleNamespace

import pytest
from lucid_triton.runtime.shortcut import starter

FORMS = {
    "flat": lambda x, y, z, stream, *rest: (x, y, z, stream, "option", *rest),
    "nested": lambda x, y, z, stream, *rest: (x, y, z, stream, *rest[:5], "option", rest[5:]),
    "unknown": lambda x, y, z, stream, *rest: (stream, x, y, z, list(rest)),
}


class Launcher:
    def __init__(self, form, scratch):
        self.form, self.global_scratch_size, self.calls, self.launches = form, scratch, 0, []
        self.launch = lambda *arguments: self.launches.append(arguments)

    def __call__(self, *arguments):
        self.calls += 1
        self.launch(*self.form(*arguments))


@pytest.mark.parametrize("scratch", [0, 64])
@pytest.mark.parametrize("form", FORMS)
def test_the_launcher_gets_the_same_arguments_either_way(form, scratch):
    run = Launcher(FORMS[form], scratch)
    start = starter(SimpleNamespace(run=run, function=7, packed_metadata=(4, 1, 0)), (3, 2, 1), (-2, 9))
    assert run.launches == []
    start(100, 4096, 8192)
    assert run.launches == [FORMS[form](3, 2, 1, 100, 7, (4, 1, 0), None, None, None, 4096, 8192, -2, 9)]
    assert run.calls == (form == "unknown" or scratch > 0)
