"""Reads what torch_nvtx/_session/metadata.py stated about a process."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field

from ..._errors import Error

DOMAIN = "torch_nvtx"


@dataclass
class Facts:
    rank: int | None = None
    rank_count: int | None = None
    recording: str | None = None  # equal in all the traces that the torch back end made of it
    classes: dict[str, str] = field(default_factory=dict)
    layers: dict[str, tuple[int | None, str | None]] = field(default_factory=dict)  # size, source
    flops: dict[str, float] = field(default_factory=dict)  # by signature
    is_memory_cut: bool = False

    def _add_layer(self, text: str) -> None:
        with suppress(ValueError, TypeError, RecursionError):
            name, count, source = json.loads(text)
            place = None if source is None else str(source).encode(errors="replace").decode()
            self.layers[name] = count if type(count) is int else None, place

    def add(self, text: str) -> None:
        if found := re.fullmatch(r"rank (\d{1,9})", text):
            self.rank = int(found[1])
        elif found := re.fullmatch(r"ranks (\d{1,9})", text):
            self.rank_count = int(found[1])
        elif found := re.fullmatch(r"recorded in (\w+)", text):
            self.recording = found[1]
        elif found := re.fullmatch(r"class (.*?): (.*)", text, re.DOTALL):
            self.classes[found[2]] = found[1]
        elif text.startswith("layer "):
            self._add_layer(text.removeprefix("layer "))
        elif found := re.fullmatch(r"flops (\d{1,29}): (.*)", text):
            self.flops[found[2]] = float(found[1])
        elif text == "memory is cut":
            self.is_memory_cut = True
        elif re.fullmatch(r"format \d+", text) and text != "format 1":
            raise Error("a newer torch_nvtx recorded it. Upgrade to read it.")
