"""What `accelerate()` saves of each step that `qualify` times, modelled for an H100. Nothing is timed.

    lucid-triton emulate --dry -- python benchmarks/model_savings.py [--pages DIR] [MODEL...]

It needs transformers, timm and diffusers, and prints the figures in docs/savings.md.
"""

import argparse
import gc
from pathlib import Path

import torch

from lucid_triton.profiling import dry_card, savings
from lucid_triton.profiling.estimate import estimate
from lucid_triton.profiling.page import Profile, percent, span
from lucid_triton.profiling.script import tallying
from lucid_triton.profiling.tally import Tally
from lucid_triton.qualify.architectures import MODELS
from lucid_triton.qualify.model_step import ModelStep


def profiled(name: str, min_bytes: int | None) -> Profile:
    step, tally = ModelStep(name, torch.device("cuda"), full=True), Tally(min_bytes)
    with tallying(Tally(min_bytes)):
        step()  # the first also makes the optimizer's state
    with tallying(tally):
        step()
    return Profile(step.description, "", tally, savings.modelled(tally), None)


def row(profile: Profile) -> str:
    found = estimate(profile.tally, profile.times)
    taken = [each for site, calls in profile.tally.sites.items() if site.refusal is None for each in calls.items()]
    cells = [
        profile.command,
        sum(count for _, count in taken),
        sum(count for seen, count in taken if profile.times[seen].saving is None),
        span(found.least_saving * 1e3, found.most_saving * 1e3, "{:z.2f}".format),
        span(found.least_total * 1e3, found.most_total * 1e3, "{:.0f}".format),
        span(*found.shares, percent),
    ]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)}; all by default")
    parser.add_argument("--pages", type=Path, metavar="DIR", help="gets each model's profile, by source line")
    parser.add_argument("--min-bytes", type=int, help="as in accelerate()")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"there is no model named {min(unknown)!r}")
    if not dry_card.is_in_use():
        parser.error("run this under `lucid-triton emulate --dry`")

    print(f"Modelled for an H100, with torch {torch.__version__}.\n")
    print("| Step | Moves taken | Of those, not modelled | Saving, ms | Step, ms | Share saved |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in arguments.models or MODELS:
        profile = profiled(name, arguments.min_bytes)
        print(row(profile), flush=True)
        if arguments.pages:
            arguments.pages.mkdir(parents=True, exist_ok=True)
            (arguments.pages / f"{name}.md").write_text(profile.markdown())
        gc.collect()  # the model, so that the next one has the whole card


if __name__ == "__main__":
    main()
