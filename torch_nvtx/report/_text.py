"""Numbers and names as people read them."""

import re

# Control characters could drive a terminal, and direction marks could reorder a line.
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def milliseconds(nanoseconds: float, sign: str = "") -> str:
    return f"{nanoseconds / 1e6:{sign},.{2 if abs(nanoseconds) >= 1e6 else 3}f}"


def duration(nanoseconds: float) -> str:
    return f"{milliseconds(nanoseconds)} ms"


def unit(clock: str, steps: int) -> str:
    return f"{clock.upper()} ms {'per step' if steps else 'in all'}"
