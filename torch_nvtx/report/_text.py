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


def size(count: float) -> str:
    for name, unit_size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if abs(count) >= unit_size:
            return f"{count / unit_size:,.1f} {name}"
    return f"{count:.0f} B"


def rounded(number: float) -> str:
    """To three digits, or to its whole part."""
    return (
        f"{number:,.0f}"
        if abs(number) >= 100
        else f"{number:#.3g}"
        if abs(number) >= 0.1
        else f"{number:.3f}"
    )


def with_prefix(count: float) -> str:
    for prefix, unit_size in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(count) >= unit_size:
            return f"{rounded(count / unit_size)}{prefix}"
    return f"{count:.0f}"


def without_folders(text: str) -> str:
    """Reports are shared, so an absolute path in a note keeps only its last part."""
    return re.sub(r"(?<![\w.])/(?:[^\s/]+/)+", "", text)
