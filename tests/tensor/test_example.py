"""The training example learns, and is causal."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest

example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "train_causal_model.py"))


def test_the_loss_falls(device):
    losses = list(example["train"](40, device))
    assert losses[0] == pytest.approx(math.log(example["VOCABULARY"]), abs=0.05)
    assert losses[-1] < losses[0] / 4


def test_no_position_sees_the_future():
    rng = np.random.default_rng(1)
    model, tokens = example["Model"](rng, "cpu"), example["sequences"](rng)[:, :-1]
    changed = tokens.copy()
    changed[:, 9] = (changed[:, 9] + 1) % example["VOCABULARY"]
    differs = (model(tokens).numpy() != model(changed).numpy()).any(axis=(0, 2))
    assert differs.tolist() == [position >= 9 for position in range(example["LENGTH"])]
