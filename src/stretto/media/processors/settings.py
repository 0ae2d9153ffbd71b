"""What a processor is told: by the projector's file, the language model's and the flags."""

from dataclasses import dataclass

from stretto.weights.model_file import ModelFile


@dataclass(frozen=True)
class Settings:
    file: ModelFile
    language: ModelFile
    least_tokens: int  # 0 if not given
    most_tokens: int

    def count(self, key: str, default: int | None = None, most: int = 2**14) -> int:
        value = self.file.get(key, int, default)
        if not 0 < value <= most:
            raise self.file.corrupt(f"{key} is {value}, and not from 1 to {most}")
        return value

    def amount(self, key: str, default: float) -> float:
        value = self.file.get(key, float, default)
        if not 0 < value < 2**40:
            raise self.file.corrupt(f"{key} is {value}")
        return value

    def bounds(self, least: float, most: float, unit: int = 1) -> tuple[float, float]:
        """A family's own bounds, in units to a token, where the flags leave them."""
        most = self.most_tokens * unit or max(most, self.least_tokens * unit)
        return min(self.least_tokens * unit or least, most), most
