"""Knows whether a profiler listens, and owns every change to the process meanwhile."""

import ctypes
import os
from collections.abc import Callable

from .. import _core
from . import extension
from .guard import attempt
from .patches import Patches

# Makes one subject's patches and callbacks, through the Patches that it is given.
Installer = Callable[[Patches], None]


class Session:
    """It can start and stop at any time and any number of times, one thread at a time.

    Annotations outlive it: a model that is annotated while it is stopped gets its ranges as soon as
    it starts.
    """

    def __init__(self) -> None:
        self.sink: _core.Sink | None = None
        self.autograd: extension.Autograd | None = None  # None also if it could not be built
        self._patches: Patches | None = None
        self._installers: list[tuple[Installer, bool]] = []
        self.has_operator_ranges = False  # on all threads
        # What costs time at every layer or operator. It is undone while the session is paused.
        self._costly: Patches | None = None
        self.is_recording = False  # whether that is installed
        self._costly_installers: list[Installer] = []
        self._is_paused = self._is_capturing = False
        self._before_start: list[Callable[[], None]] = []

    @property
    def is_running(self) -> bool:
        return self._patches is not None

    def add(self, install: Installer, needs_sink: bool = True) -> None:
        """Run `install` whenever the session starts, and now if it has started."""
        self._installers.append((install, needs_sink))
        self.install_once(install, needs_sink)

    def install_while_recording(self, install: Installer) -> None:
        """Until the session stops, run `install` whenever it resumes, and now if it records."""
        self._costly_installers.append(install)
        if self._costly is not None:
            install(self._costly)

    def before_start(self, action: Callable[[], None]) -> None:
        self._before_start.append(action)

    def start(self, sink: _core.Sink | None) -> None:
        """With no sink nothing is recorded, but the capture window still reaches CUDA."""
        if self.is_running:
            raise RuntimeError("the session has started already")
        for action in self._before_start:
            action()
        self._patches = patches = Patches()
        if sink is not None:
            self.sink = sink
            _core.set_sink(sink)
            patches.on_undo(self._stop_recording)
            # Now and not at the first range, which may be in C++ or in a capture window.
            self.autograd = extension.start_or_warn()
            self.install_while_recording(self._follow_layers)
            self.resume()
        for install, needs_sink in list(self._installers):
            self.install_once(install, needs_sink)

    def stop(self) -> None:
        """Undo every patch. A range that is open still closes where it was opened."""
        if self._patches is not None:
            self._patches.undo()
            self._patches = None

    def pause(self) -> None:
        """Let layers and backward pass, until `resume`. The program's own ranges go on."""
        self._is_paused = True
        if not self._is_capturing:
            self._undo_costly()
            _core.forget_calls()

    def resume(self) -> None:
        self._is_paused = False
        self._install_costly()

    def follow_capture(self, patches: Patches) -> None:
        """Until the undo, layers have ranges even in a pause.

        Their calls are then not forgotten, since a later capture may hold their backward.
        """

        @patches.on_undo
        def end() -> None:
            self._is_capturing = False
            if self._is_paused:
                self._undo_costly()

        self._is_capturing = True
        self._install_costly()

    def _undo_costly(self) -> None:
        costly, self._costly = self._costly, None
        self.is_recording = False
        _core.pause_layers(True)
        if costly is not None:
            costly.undo()

    def _install_costly(self) -> None:
        if self._costly is None and self.sink is not None:
            self._costly = costly = Patches()
            self.is_recording = True
            for install in self._costly_installers:
                with attempt():
                    install(costly)

    def install_once(self, install: Installer, needs_sink: bool = True) -> None:
        """Run `install` now if the session has started, and not for later ones."""
        if self._patches is not None and (self.sink is not None or not needs_sink):
            with attempt():
                install(self._patches)

    def _follow_layers(self, patches: Patches) -> None:
        _core.pause_layers(False)
        if self.autograd is not None:
            self.autograd.start_following_autograd()
            patches.on_undo(self.autograd.stop_following_autograd)

    def _stop_recording(self) -> None:
        self._is_capturing = False
        self.pause()
        self._costly_installers.clear()
        if self.autograd is not None:
            self.autograd.stop()
        _core.set_sink(None)
        self.sink = self.autograd = None


session = Session()

# Users' extensions look torch_nvtx_api_v1 up among the global symbols.
ctypes.CDLL(_core.__file__, os.RTLD_GLOBAL | os.RTLD_NOLOAD)
