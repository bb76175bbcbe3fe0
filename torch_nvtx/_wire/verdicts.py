"""The marks that tell a report about the `step` range that they lie in.

Stored profiles hold these texts, and csrc/wire/wire.h has the same list for the reader.
"""

INCOMPLETE = "incomplete"  # it never reached its end, unless a later range joins it
INTERRUPTED = "interrupted"  # a break left it, and the report judges it by what it holds
COMPILED = "compiled"  # it compiled, or captured a CUDA graph
NO_STEP = "no step"  # it is the time between steps, or a step that was not chosen

# These two have a payload, which counts back from the range that they lie in.
KIND = "kind "  # followed by the name of that range's kind
JOINS = "joins"  # that range is an earlier part of this step

DRY_RUN_OVER = "dry run over"  # the steps before this one came before the job's optimizer
LIMIT = "limit reached"  # the recording ends here, because it has grown too large
CAPTURE_END = "capture end"  # this rank's window ends here, though it waits for other ranks
