"""Ranges that users write by hand: blocks, decorators, pushes and markers."""

from .._aliases import lookup_for

__getattr__ = lookup_for(__name__)
