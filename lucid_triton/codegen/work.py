"""What the generator writes kernels for."""

from typing import Any, Protocol

from ..base.gpus import Gpu
from ..maps import Transfer
from .config import Config
from .program import Program


class Compound(Protocol):
    """Work that one transfer cannot describe, such as a ragged op. It knows its own strategies."""

    def configs(self, gpu: Gpu) -> list[Config]:
        """Its block shapes, the likeliest on `gpu` first."""

    def generate(self, config: Config) -> Program:
        """Raises `Unsupported` for a config that does not fit."""

    def describe(self) -> str:
        """The structure, free of sizes."""

    def key_fields(self) -> dict[str, Any]:
        """What a stored tuning result is for."""

    @property
    def sizes(self) -> tuple[int, ...]:
        """Positive numbers whose product is about the work."""


Work = Transfer | Compound
