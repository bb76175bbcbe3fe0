"""Runs torch.profiler for the GPU's work alone. It uses torch's private functions, because the
public profiler cannot leave the operators out."""

import ctypes
import re
from pathlib import Path
from typing import Any

import torch
from torch._C import _autograd, _profiler

_SYSTEM_THREAD_IDS = 1  # CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM
_CUDA_EVENTS = 36  # CUPTI_ACTIVITY_KIND_CUDA_EVENT
_ALWAYS_TIMING_EVENTS = range(26, 130_000)  # the versions of CUPTI in CUDA 12.8 and 12.9


def _cupti() -> ctypes.CDLL | None:
    """The copy that torch has loaded. Another would have settings of its own."""
    with Path("/proc/self/maps").open(errors="surrogateescape") as maps:
        paths = re.findall(r"/.*/libcupti\.so[\d.]*$", maps.read(), re.MULTILINE)
    for library in (ctypes.CDLL(None), *map(ctypes.CDLL, paths[:1])):
        if hasattr(library, "cuptiSetThreadIdType"):
            return library
    return None


class Kineto:
    """One run."""

    def __init__(self) -> None:
        self._activities = {_profiler.ProfilerActivity.CPU}
        self._cupti, self._thread_ids_before = None, ctypes.c_int()
        if torch.cuda.is_available():
            self._activities.add(_profiler.ProfilerActivity.CUDA)
            self._cupti = _cupti()
        # Work finds its range by the time of its launch, so it needs no id of torch's.
        extras = _profiler._ExperimentalConfig(
            profile_all_threads=True,
            disable_external_correlation=True,
            enable_cuda_sync_events=True,
        )
        state = _profiler.ProfilerState.KINETO
        self._config = _profiler.ProfilerConfig(state, *[False] * 5, extras)  # type: ignore[call-arg,arg-type]

    def prepare(self) -> None:
        # By default CUPTI names a thread by pthread_self(), which a new thread takes over from one
        # that has ended. Kineto also translates it only for threads on which it has seen operators.
        if self._cupti is not None:
            self._cupti.cuptiGetThreadIdType(ctypes.byref(self._thread_ids_before))
            self._cupti.cuptiSetThreadIdType(_SYSTEM_THREAD_IDS)
        _autograd._prepare_profiler(self._config, self._activities)
        if self._cupti is not None:
            # Kineto says which stream another waits for only if it gets these records, and does not
            # ask for them. It does ask for their times, which would make streams wait needlessly.
            version = ctypes.c_uint32()
            self._cupti.cuptiGetVersion(ctypes.byref(version))
            if version.value not in _ALWAYS_TIMING_EVENTS:
                self._cupti.cuptiActivityEnable(_CUDA_EVENTS)
            getattr(self._cupti, "cuptiActivityEnableCudaEventDeviceTimestamps", bool)(False)

    def start(self) -> None:
        # Here the CPU stands only for torch's callback on operators, which slows backward down.
        _autograd._enable_profiler(self._config, {_profiler.ProfilerActivity.CUDA})

    @staticmethod
    def has_stopped_by_itself() -> bool:
        """As it does when its buffers are full. An older torch tells only in the trace."""
        return bool(getattr(_autograd, "_is_kineto_stopped", bool)())

    def stop(self) -> Any:
        if self._cupti is not None:
            self._cupti.cuptiActivityDisable(_CUDA_EVENTS)
        try:
            return _autograd._disable_profiler()
        finally:
            if self._cupti is not None:
                self._cupti.cuptiSetThreadIdType(self._thread_ids_before)
