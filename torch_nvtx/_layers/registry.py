"""Knows which models are to be annotated, and has them named while a session records.

It holds modules weakly.
"""

import threading
import weakref

from torch import nn

from .. import _core
from .._session import metadata
from .._session.guard import finalizer, guarded
from .._session.patches import Patches
from . import call_hook, modules
from .adoption import Adoption, holder_near, is_compiler_graph, owner_on_stack
from .filters import LayerFilter
from .names import Names
from .tree import Tree


class _Registry:
    def __init__(self) -> None:
        # The requests, which outlive sessions. They change without the lock.
        self._trees: dict[Tree, None] = {}  # oldest first
        self._adoptions: list[Adoption] = []
        # What follows from them, while a session records.
        self._lock = threading.RLock()
        self._names: Names | None = None
        self._outdated: dict[Tree, None] = {}  # new, changed or removed since the last update

    def install(self, patches: Patches) -> None:
        self._lock, self._names = threading.RLock(), Names()
        patches.on_undo(self._forget_names)
        patches.after_fork(self._unlock_in_child)
        call_hook.install(patches, self._before_call, self._on_new_child)
        _core.adopt_layers(bool(self._adoptions))
        for tree in list(self._trees):
            self._mark_outdated(tree)

    def add(
        self,
        root: nn.Module,
        name: str | None,
        filter: LayerFilter,
        record_shapes: bool,
        defer: bool = False,
    ) -> Tree:
        """With `defer`, the root is not looked at before the next module call."""
        # The callback may run at any allocation, so it only leaves a note.
        tree: Tree = Tree(
            weakref.ref(root, lambda _: self._note_removal(tree)), name, filter, record_shapes
        )
        self._trees[tree] = None
        self._mark_outdated(tree)
        if not defer:
            self._update_now()
        return tree

    def remove(self, tree: Tree) -> None:
        self._note_removal(tree)
        self._update_now()

    def start_adopting(self, adoption: Adoption) -> None:
        self._adoptions.append(adoption)
        _core.adopt_layers(self._names is not None)

    def stop_adopting(self, adoption: Adoption) -> None:
        self._adoptions.remove(adoption)
        if not self._adoptions:
            _core.adopt_layers(False)
            self._remove_adopted()
            self._update_now()

    def models(self) -> list[nn.Module]:
        return [root for tree in list(self._trees) if (root := tree.root()) is not None]

    def model_of(self, module: nn.Module) -> tuple[str, bool]:
        """The name of the model that the module is in, and whether it is that model itself."""
        with self._lock:
            layer = None if self._names is None else self._names.layer_of(module)
            trees = [(tree.name, tree.root()) for tree in layer.trees] if layer is not None else []
        if trees and trees[0][0] is not None and trees[0][1] is module:  # the usual case
            return trees[0][0], True
        inner = modules.unwrapped(module)
        for name, root in trees:
            if name is not None and root is not None and modules.unwrapped(root) is inner:
                return name, True
        return (trees[0][0] or "", False) if trees else (modules.class_name(inner), True)

    @finalizer
    def _note_removal(self, tree: Tree) -> None:
        self._trees.pop(tree, None)
        self._mark_outdated(tree)

    def _mark_outdated(self, tree: Tree) -> None:
        if self._names is not None:
            self._outdated[tree] = None
            _core.invalidate_layers()

    def _remove_adopted(self) -> None:
        with self._lock:
            for tree in list(self._trees):
                if tree.is_adopted:
                    self._note_removal(tree)

    def _unlock_in_child(self) -> None:
        self._lock = threading.RLock()

    def _forget_names(self) -> None:
        with self._lock:
            self._names, self._outdated = None, {}
            self._remove_adopted()
            for tree in list(self._trees):
                tree.clear()

    @guarded
    def _on_new_child(self, parent: nn.Module, key: str | int, child: object) -> None:
        with self._lock:
            layer = None if self._names is None else self._names.layer_of(parent)
            for tree in layer.trees if layer is not None else ():
                place = tree.places[id(parent)]
                if not place.is_wrapper or key == modules.wrapped_key(parent):
                    tree.changed.append((place, key))
                    self._mark_outdated(tree)

    @guarded
    def _before_call(self, module: nn.Module | None) -> None:
        """Called from C++ with None if a tree is outdated, and with a module that is unknown."""
        with self._lock:
            if (names := self._names) is None:
                return
            self._update(names)
            if module is None or not self._adoptions:
                return
            layer = names.layer_of(module)
            if layer is not None and layer.name is None and not layer.is_adopted:
                names.release_where_gone(module)
                layer = names.layer_of(module)
            if layer is None:
                owner, caller = owner_on_stack(module, lambda m: names.layer_of(m) is not None)
                if caller is not None and (held := holder_near(caller, owner)) is not None:
                    self._on_new_child(*held, owner)
                    self._update(names)
                if names.layer_of(module) is None:
                    self._adopt(owner, None)
            elif layer.name is None and not layer.is_adopted:
                # A filter left it out. It takes its name from the tree that it is in.
                tree = next(iter(layer.trees))
                if (root := tree.root()) is not None:
                    self._adopt(root, tree.name)
            self._update(names)

    def _adopt(self, root: nn.Module, name: str | None) -> None:
        adoptions = list(self._adoptions)
        shapes = any(adoption.record_shapes for adoption in adoptions)
        if adoptions:  # unless another thread has just ended the last
            layers = LayerFilter(include=()) if is_compiler_graph(root) else adoptions[0].filter
            self.add(root, name, layers, shapes, defer=True).is_adopted = True

    @guarded
    def _update_now(self) -> None:
        if self._names is not None:
            with self._lock:
                self._update(self._names)

    def _update(self, names: Names) -> None:
        trees = list(self._outdated)
        # Release every outdated name before giving any: a layer that moved from one tree to another
        # must get its new name.
        for tree in trees:
            del self._outdated[tree]
            if tree in self._trees:
                names.release(tree, tree.remove_outdated())
            else:
                names.release_tree(tree)
        for tree in trees:
            if tree not in self._trees or (root := tree.root()) is None:
                continue
            if not modules.is_initialised(root):
                self._mark_outdated(tree)
                continue
            if not tree.places:
                metadata.state_rank()
            names.name_new_places(tree, root)


registry = _Registry()
