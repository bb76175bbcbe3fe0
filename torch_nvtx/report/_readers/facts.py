"""Reads what torch_nvtx/_session/metadata.py stated about a process."""

import re
from dataclasses import dataclass, field

from ..._errors import Error

DOMAIN = "torch_nvtx"


@dataclass
class Facts:
    rank: int | None = None
    rank_count: int | None = None
    recording: str | None = None  # equal in all the traces that the torch back end made of it
    classes: dict[str, str] = field(default_factory=dict)

    def add(self, text: str) -> None:
        if found := re.fullmatch(r"rank (\d{1,9})", text):
            self.rank = int(found[1])
        elif found := re.fullmatch(r"ranks (\d{1,9})", text):
            self.rank_count = int(found[1])
        elif found := re.fullmatch(r"recorded in (\w+)", text):
            self.recording = found[1]
        elif found := re.fullmatch(r"class (.*?): (.*)", text, re.DOTALL):
            self.classes[found[2]] = found[1]
        elif re.fullmatch(r"format \d+", text) and text != "format 1":
            raise Error("a newer torch_nvtx recorded it. Upgrade to read it.")
