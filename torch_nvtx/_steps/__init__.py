"""The steps of a loop, marked by hand or found, and the capture window over them."""

from .._aliases import lookup_for

__getattr__ = lookup_for(__name__)
