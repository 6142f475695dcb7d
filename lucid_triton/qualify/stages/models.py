"""One model's training step, in a process of its own."""

import importlib.util
from collections.abc import Collection

from .. import training
from ..processes import Command
from .step import Finding, QualifyStep, Setting


class Model(QualifyStep):
    def __init__(self, model: str, setting: Setting) -> None:
        super().__init__(f"model-{model}", "models", setting)
        self.model, self._folder = model, setting.folder / training.FOLDER

    def obstacle(self) -> str:
        if not importlib.util.find_spec("transformers"):
            return "transformers is not installed"
        result = self._result()
        return result.skipped if result else ""

    def commands(self, set_aside: Collection[str], seconds: float) -> list[Command]:
        options = self.model, "--out", self._folder, *self.setting.quick_flag
        return [Command(self.setting.command("training-step", *options), self.log)]

    def inspect(self, set_aside: Collection[str]) -> Finding:
        milestones = {line for line in self.output().splitlines() if line.startswith(training.MILESTONE)}
        if not (result := self._result()):
            return Finding(False, len(milestones))
        note = f"distinct calls: {result.calls} recorded, {result.kept} kept for the sweep"
        return Finding(True, len(milestones) + 1, note, [result.failure] * bool(result.failure))

    def forget(self) -> None:
        super().forget()
        for path in self._folder.glob(f"{self.model}.*"):
            path.unlink()

    def _result(self) -> training.ModelResult | None:
        return next((result for result in training.results(self._folder) if result.model == self.model), None)
