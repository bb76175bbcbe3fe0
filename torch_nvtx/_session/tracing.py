"""Keeps annotation out of torch.compile's way, without importing the compiler."""

from collections.abc import Callable
from typing import TypeVar

from torch._C._dynamo import eval_frame
from torch.compiler import is_dynamo_compiling as is_tracing

__all__ = ["eval_frame", "is_tracing", "never_compiled_alone", "runs_eagerly"]

Function = TypeVar("Function", bound=Callable[..., object])


def never_compiled_alone(function: Function) -> Function:
    """Stop Dynamo from compiling this function, or what it calls, as a frame of its own.

    After a graph break Dynamo compiles each function that is called. That would turn half of a
    range into a no-op, and use up its limit on recompiles. It can still inline the function.
    """
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


def runs_eagerly(function: Function) -> Function:
    """Like `never_compiled_alone`, but what the function calls is still compiled."""
    actions = eval_frame._FrameAction
    strategy = eval_frame._FrameExecStrategy(actions.SKIP, actions.DEFAULT)
    eval_frame.set_code_exec_strategy(function.__code__, strategy)
    return function
