"""The workloads that a step goes through: built-in ones, or the calls that the models made."""

from collections.abc import Sequence
from pathlib import Path

from ...workloads import Workload, read
from .. import training


class Selection:
    def __init__(self, chosen: Sequence[Workload]) -> None:
        self._chosen = list(chosen)

    def workloads(self) -> list[Workload]:
        return self._chosen

    def obstacle(self) -> str:
        return ""


class ModelCalls(Selection):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def workloads(self) -> list[Workload]:
        files = (training.calls_file(self._folder, result.model) for result in training.results(self._folder))
        return [call for file in files if file.exists() for call in read(file, validate=False)]

    def obstacle(self) -> str:
        return "" if self.workloads() else "no model's calls were recorded"
