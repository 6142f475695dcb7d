"""The models' training steps, each in a process of its own."""

import importlib.util
from collections.abc import Collection

from .. import training
from ..architectures import MODELS
from ..processes import Command
from .step import Finding, QualifyStep, Setting

_CARD_BYTES = 16e9  # for each process: what the largest model takes


class Models(QualifyStep):
    def __init__(self, setting: Setting, models: Collection[str] = MODELS) -> None:
        super().__init__("models", "models", setting)
        self.models, self._folder = models, setting.folder / training.FOLDER

    def obstacle(self) -> str:
        return "" if importlib.util.find_spec("transformers") else "transformers is not installed"

    def commands(self, set_aside: Collection[str], seconds: float) -> list[Command]:
        options = "--out", self._folder, *self.setting.quick_flag
        models = self._remaining(set_aside)[: self.setting.room_for(_CARD_BYTES)]
        commands = (self.setting.command("training-step", model, *options) for model in models)
        return [Command(command, self.log, self.setting.taking_turns) for command in commands]

    def inspect(self, set_aside: Collection[str]) -> Finding:
        milestones = {line for line in self.output().splitlines() if line.startswith(training.MILESTONE)}
        results, remaining = training.results(self._folder), self._remaining(set_aside)
        ran = [result for result in results if not result.skipped]
        notes = [
            f"{len(ran)} of {len(self.models)} models, with {sum(each.kept for each in ran)} calls kept for the sweep"
        ]
        notes += [f"{result.model} was skipped: {result.skipped}" for result in results if result.skipped]
        failures = [f"{result.model}: {result.failure}" for result in results if result.failure]
        done = len(milestones) + len(results)
        return Finding(not remaining, done, "; ".join(notes), failures, remaining[0] if remaining else "")

    def forget(self) -> None:
        super().forget()
        for result in training.results(self._folder):
            for path in self._folder.glob(f"{result.model}.*") if result.failure else ():
                path.unlink()

    def _remaining(self, set_aside: Collection[str]) -> list[str]:
        done = {*set_aside, *(result.model for result in training.results(self._folder))}
        return [model for model in self.models if model not in done]
