"""What the step detector hears of, and what it answers."""

from collections.abc import Hashable
from dataclasses import dataclass


@dataclass(frozen=True)
class Tokens:
    """What a call's arguments and callers say about whether it generates text."""

    length: int
    earlier: int | None = None  # how many tokens came before these, if a mask tells
    has_cache: bool = False
    is_same_cache: bool | None = None  # the object that the last call got, if both got one
    has_more_arguments: bool = False
    is_in_generate: bool = False  # a function with a name such as `generate` is calling


@dataclass(frozen=True)
class Call:
    """A thread's outermost call of a model begins, or of a layer where the model is not called."""

    model: str
    has_grad: bool = True
    is_eval_mode: bool = False
    layer: Hashable = None  # which layer, and from where in the method; None for the model itself
    method: str | None = None  # the model's outermost method that is running
    tokens: Tokens | None = None


@dataclass(frozen=True)
class Backward:
    """A backward pass begins."""


@dataclass(frozen=True)
class Optimizer:
    """An optimizer's step begins."""

    identity: Hashable
    weights: Hashable  # equal for an optimizer that is made again for the same weights
    groups: int = 1  # of parameters
    first_group: Hashable = None  # a script may give it another for each call


@dataclass(frozen=True)
class Done:
    """The last of those three has returned."""

    is_in_range: bool = False  # inside a range that the script opened during this step


@dataclass(frozen=True)
class RangesClosed:
    """The script has closed the ranges that it opened during this step."""


@dataclass(frozen=True)
class Data:
    """A wait for a DataLoader begins."""

    source: Hashable = None  # its data set


@dataclass(frozen=True)
class Setup:
    """The loop is about to begin. Its first ranges are recorded only if the window is open."""


@dataclass(frozen=True)
class Preparation:
    """Work begins that belongs in a step and says nothing about which, such as `zero_grad`."""


@dataclass(frozen=True)
class Compiled:
    """Something has been compiled, or captured in a CUDA graph."""


@dataclass(frozen=True)
class Training:
    """An optimizer from before the recording is about to step, so the job has trained all along."""


@dataclass(frozen=True)
class Stop:
    """The program ends, or steps are counted anew."""


Work = Call | Backward | Optimizer
Event = Work | Done | RangesClosed | Data | Setup | Preparation | Compiled | Training | Stop


@dataclass(frozen=True)
class Open:
    """Open a `step` range."""


@dataclass(frozen=True)
class Start:
    """The open range has turned out to hold a new step."""


@dataclass(frozen=True)
class Mark:
    """State a verdict on the range that is `distance` before the open one."""

    text: str
    distance: int = 0


@dataclass(frozen=True)
class Close:
    """Close the range."""

    counts: bool = False  # as one of the steps that --skip and --steps count
    is_compiled: bool = False


Action = Open | Start | Mark | Close
