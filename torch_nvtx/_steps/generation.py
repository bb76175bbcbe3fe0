"""Tells a language model's first call on a prompt from its later ones, by their sizes alone."""

from .events import Tokens

PREFILL, DECODE = "prefill", "decode"

# Speculative decoding checks a few tokens at once. More are the next part of a prompt.
_MOST_TOKENS_DECODED = 16


def _goes_on(now: Tokens, before: Tokens, phase_before: str | None) -> bool:
    if now.has_cache and now.earlier is not None:
        return now.earlier > 0 and now.length <= _MOST_TOKENS_DECODED
    if now.length == 1 and (now.has_cache or now.is_in_generate or now.has_more_arguments):
        return now.earlier != 0 and (before.length > 1 or phase_before is not None)
    # With no cache the text grows by a token, until it is cropped to the model's context. Batches
    # that are sorted by length do so too, hence the need for a caller that generates.
    has_grown = now.length == before.length + 1
    is_cropped = now.length == before.length and phase_before == DECODE
    return now.is_in_generate and not now.has_cache and (has_grown or is_cropped)


class Generation:
    """One model's calls on one thread."""

    def __init__(self) -> None:
        self._keeps_its_cache = False
        self._last: tuple[Tokens, str | None] | None = None
        # How the calls looked that turned out to generate, though they named no cache.
        self._styles: set[tuple[bool, bool]] = set()

    def phase_of(self, tokens: Tokens) -> str | None:
        """None if nothing says so far that it generates. A DECODE after that shows a PREFILL."""
        phase, style = None, (tokens.is_in_generate, tokens.has_more_arguments)
        self._keeps_its_cache |= bool(tokens.is_same_cache)
        has_new_cache = self._keeps_its_cache and tokens.is_same_cache is False
        if self._last is not None and not has_new_cache and _goes_on(tokens, *self._last):
            phase = DECODE
            self._styles |= set() if tokens.has_cache else {style}
        elif tokens.has_cache or (style in self._styles and tokens.length > 1):
            phase = PREFILL
        self._last = tokens, phase
        return phase
