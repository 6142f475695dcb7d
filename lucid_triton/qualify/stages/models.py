"""The models' training steps."""

import importlib.util
from collections.abc import Collection

from ...runner import Incident, Runner, Workers, one_by_one
from .. import training
from ..architectures import MODELS
from ..journal import StepRecord
from .step import QualifyStep, Setting, is_finding

_CARD_BYTES = 16e9  # for each process: what the largest model takes


class Models(QualifyStep):
    def __init__(self, setting: Setting, models: Collection[str] = MODELS) -> None:
        super().__init__("models", "models", setting)
        self.models, self._folder = models, setting.folder / training.FOLDER

    def obstacle(self) -> str:
        return "" if importlib.util.find_spec("transformers") else "transformers is not installed"

    def workers(self) -> Workers:
        count = self.setting.room_for(_CARD_BYTES)
        return self._workers(count, **self.setting.taking_turns(count))

    def run(self, record: StepRecord, runner: Runner) -> bool:
        record.outcomes |= {result.model: "ended" for result in training.results(self._folder)}
        left = [model for model in self.models if model not in record.outcomes]
        jobs = (training.TrainingJob(model, self.setting.quick, self._folder) for model in left)
        for job, result in runner.run(one_by_one(jobs)):
            record.outcomes[job.name] = "ended"
            if is_finding(result) and (failure := result if isinstance(result, Incident) else result.failure):
                record.failures.append(f"{job.name}: {failure}")
            record.note = self._note()
        record.note = self._note()
        return all(model in record.outcomes for model in self.models)

    def forget(self) -> None:
        super().forget()
        for result in training.results(self._folder):
            for path in self._folder.glob(f"{result.model}.*") if result.failure else ():
                path.unlink()

    def _note(self) -> str:
        results = training.results(self._folder)
        ran = [result for result in results if not result.skipped]
        notes = [
            f"{len(ran)} of {len(self.models)} models, with {sum(each.kept for each in ran)} calls kept for the sweep"
        ]
        return "; ".join(notes + [f"{each.model} was skipped: {each.skipped}" for each in results if each.skipped])
