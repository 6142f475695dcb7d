"""Each folder here holds what the release at that commit wrote, and the latest what it promised. None is edited."""

from pathlib import Path

import pytest

FIRST, LATEST = RELEASES = [Path(__file__).with_name(commit) for commit in ("2090009", "2a617bd")]


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param
