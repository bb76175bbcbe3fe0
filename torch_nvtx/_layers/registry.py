"""Knows which trees of modules are annotated, and keeps the C++ table of names up to date.

It holds modules weakly, and is used only with a profiler attached.
"""

import itertools
import os
import threading
import weakref
from contextlib import ExitStack
from dataclasses import dataclass, field

from torch import nn

from .. import _core
from .._compiler.tracing import eval_frame
from .._session import extension, metadata
from . import call_hook, naming
from .filters import Selection


@dataclass(eq=False)
class Tree:
    """One request to annotate a root module."""

    root: "weakref.ref[nn.Module]"
    name: str | None  # None until the default is chosen
    selection: Selection
    record_shapes: bool
    layers: list["_Layer"] = field(default_factory=list)
    stale: bool = True


@dataclass(eq=False)
class Adoption:
    """A request to annotate every module that is called."""

    selection: Selection
    record_shapes: bool


@dataclass(eq=False)
class _Layer:
    module: "weakref.ref[nn.Module]"
    key: int
    trees: dict[Tree, bool] = field(default_factory=dict)  # those it is in: does each name it?
    name: str | None = None


class _Registry:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._trees: dict[Tree, None] = {}  # oldest first
        self._layers: dict[int, _Layer] = {}
        self._adopters: list[Adoption] = []
        self._adopted: dict[Tree, None] = {}
        self._hooks: ExitStack | None = None

    def add(
        self,
        root: nn.Module,
        name: str | None,
        selection: Selection,
        record_shapes: bool,
        defer: bool = False,
    ) -> Tree:
        """With `defer`, the root is not looked at before the next module call."""
        metadata.state_process()
        # The callback may run at any allocation, so it only sets a flag.
        tree = Tree(weakref.ref(root, _core.invalidate_layers), name, selection, record_shapes)
        with self._lock:
            self._trees[tree] = None
            if defer:
                _core.invalidate_layers()
            else:
                self._refresh()
            self._update_hooks()
        return tree

    def remove(self, tree: Tree) -> None:
        with self._lock:
            self._drop(tree)
            self._update_hooks()

    def start_adopting(self, adoption: Adoption) -> None:
        with self._lock:
            self._adopters.append(adoption)
            self._update_hooks()

    def stop_adopting(self, adoption: Adoption) -> None:
        with self._lock:
            self._adopters.remove(adoption)
            if not self._adopters:
                for tree in list(self._adopted):
                    self._drop(tree)
            self._update_hooks()

    def resolve(self, module: nn.Module) -> None:
        """Called from C++ before a module runs, if a tree changed or the module has no name."""
        with self._lock:
            self._refresh()
            if self._adopters:
                layer = self._layer_of(module)
                if layer is None:
                    self._adopt(naming.owner_on_stack(module), None)
                elif self._adopted.keys().isdisjoint(layer.trees):
                    # A filter left it out. It takes its name from the tree that it is in.
                    tree = next(iter(layer.trees))
                    if (root := tree.root()) is not None:
                        self._adopt(root, tree.name)
            self._update_hooks()

    def is_root(self, module: nn.Module) -> bool:
        """False for a module that is known only as a layer of another."""
        with self._lock:
            layer = self._layer_of(module)
            roots = [tree.root() for tree in layer.trees] if layer is not None else [module]
        inner = naming.unwrapped(module)
        return any(root is not None and naming.unwrapped(root) is inner for root in roots)

    def unlock_in_child(self) -> None:
        self._lock = threading.RLock()

    def _adopt(self, root: nn.Module, name: str | None) -> None:
        shapes = any(adoption.record_shapes for adoption in self._adopters)
        selection = Selection(()) if naming.is_compilers(root) else self._adopters[0].selection
        self._adopted[self.add(root, name, selection, shapes, defer=True)] = None
        self._refresh()

    def _on_new_child(self, parent: nn.Module) -> None:
        with self._lock:
            if (layer := self._layer_of(parent)) is not None:
                for tree in layer.trees:
                    tree.stale = True
                _core.invalidate_layers()

    def _update_hooks(self) -> None:
        _core.adopt_layers(bool(self._adopters))
        needed = bool(self._trees or self._adopters)
        if needed and self._hooks is None:
            self._hooks = call_hook.install(self._on_new_child)
        elif not needed and self._hooks is not None:
            self._hooks.close()
            self._hooks = None

    def _refresh(self) -> None:
        for tree in [tree for tree in self._trees if tree.root() is None]:
            self._drop(tree)
        # All let go before any claims, so that a layer which has moved gets its new name.
        stale = [tree for tree in self._trees if tree.stale]
        for tree in stale:
            self._release(tree)
        for tree in stale:
            self._claim(tree)

    def _drop(self, tree: Tree) -> None:
        self._trees.pop(tree, None)
        self._adopted.pop(tree, None)
        self._release(tree)

    def _layer_of(self, module: nn.Module) -> _Layer | None:
        layer = self._layers.get(id(module))
        return layer if layer is not None and layer.module() is module else None

    def _default_name(self, root: nn.Module) -> str:
        model = naming.unwrapped(root)
        if (layer := self._layer_of(model)) is not None and layer.name is not None:
            return layer.name
        others = [(tree.name, tree.root()) for tree in self._trees]
        taken = {
            name
            for name, other in others
            if other is not None and naming.unwrapped(other) is not model
        }
        base = naming.class_name(model)
        names = itertools.chain([base], (f"{base}#{number}" for number in itertools.count(2)))
        return next(name for name in names if name not in taken)

    def _claim(self, tree: Tree) -> None:
        root = tree.root()
        if root is None or "_modules" not in vars(root):  # still being unpickled
            return
        tree.stale = False
        if tree.name is None:
            tree.name = self._default_name(root)
        for module, path in naming.walk(root):
            layer = self._layer_of(module)
            if layer is None:
                layer = self._layers[id(module)] = _Layer(weakref.ref(module), id(module))
            name = None if path is None else tree.selection.name_of(module, tree.name, path)
            layer.trees[tree] = name is not None
            if layer.name is None:
                layer.name = name
                if name is not None:
                    metadata.state_layer(name, naming.class_name(module))
            tree.layers.append(layer)
            self._publish(layer)

    def _release(self, tree: Tree) -> None:
        for layer in tree.layers:
            del layer.trees[tree]
            if not any(layer.trees.values()):
                layer.name = None
            if self._layers.get(layer.key) is layer:  # else a new module has its address
                self._publish(layer)
                if not layer.trees:
                    del self._layers[layer.key]
        tree.layers = []

    def _publish(self, layer: _Layer) -> None:
        module = layer.module()
        # An adopted module with no name is listed too, or each of its calls would come back here.
        if module is None or (layer.name is None and self._adopted.keys().isdisjoint(layer.trees)):
            _core.forget_layer(layer.key)
            return
        shapes = any(tree.record_shapes and named for tree, named in layer.trees.items())
        autograd = extension.AUTOGRAD if shapes else None
        _core.assign_layer(module, layer.name, autograd.describe_inputs if autograd else None)


registry = _Registry()
_core.connect_layers(registry.resolve, eval_frame.set_eval_frame)
os.register_at_fork(after_in_child=registry.unlock_in_child)
