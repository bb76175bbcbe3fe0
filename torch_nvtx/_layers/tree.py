"""Where each module stands in an annotated model. A change costs only the part that changed."""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field

from torch import nn

from . import modules
from .filters import LayerFilter

Key = str | int  # of a child in its parent's `_modules`


@dataclass(eq=False)
class Place:
    """One module in one tree. A module that the tree holds twice has the first of its places."""

    module: "weakref.ref[nn.Module]"
    address: int
    parent: "Place | None"
    key: Key
    path: tuple[str, ...]  # from the root, with wrappers left out
    depth: int  # the same path's length, without containers that are never called
    is_wrapper: bool
    is_called: bool  # unlike a ModuleList
    children: "dict[Key, Place]" = field(default_factory=dict)
    child_count: int = 0  # of `_modules`, when it was last read whole
    also_held_by: "set[tuple[Place, Key]]" = field(default_factory=set)
    also_holds: "dict[Key, Place]" = field(default_factory=dict)  # the same links, the other way

    def is_current(self) -> bool:
        """Whether the module is still found along this path. `del model.layer` runs no hook."""
        place = self
        while place.parent is not None:
            parent, module = place.parent.module(), place.module()
            if parent is None or module is None or modules.child(parent, place.key) is not module:
                return False
            place = place.parent
        return True


@dataclass(eq=False)
class Tree:
    """One request to annotate a root module. It has places only while a session records."""

    root: "weakref.ref[nn.Module]"
    name: str | None  # None until the default is chosen
    filter: LayerFilter
    record_shapes: bool
    is_adopted: bool = False
    places: dict[int, Place] = field(default_factory=dict)  # by their module's address
    changed: list[tuple[Place, Key]] = field(default_factory=list)  # where a child was assigned

    def remove_outdated(self) -> list[Place]:
        """Remove and return the places that the changes have made wrong."""
        removed: list[Place] = []
        self._note_shifted_siblings()
        for parent, key in self.changed:  # grows meanwhile
            if (before := parent.children.get(key)) is not None and not before.is_current():
                removed += self.remove(before)
            # The new child, or a module inside it, may have moved here from elsewhere in the tree.
            waiting, seen = [self._child_of(parent, key)], set()
            while waiting:
                if (module := waiting.pop()) is None or id(module) in seen:
                    continue
                seen.add(id(module))
                if (place := self.places.get(id(module))) is not None:
                    if place.is_current():
                        continue
                    removed += self.remove(place)
                waiting += [child for _, child in modules.children(module)]
        return removed

    def _note_shifted_siblings(self) -> None:
        """`del`, `insert` and `pop` move a list's other children, and run no hook."""
        rescanned = set()
        for parent, key in list(self.changed):
            before, module = parent.children.get(key), parent.module()
            if module is None or parent.is_wrapper or parent in rescanned:
                continue
            has_moved = (
                before is not None and before.module() is not None and not before.is_current()
            )
            if has_moved or modules.child_count(module) != parent.child_count:
                rescanned.add(parent)
                parent.child_count = modules.child_count(module)
                keys = dict.fromkeys([*dict(modules.children(module)), *parent.children])
                self.changed += [(parent, each) for each in keys]

    def add_missing(self) -> Iterator[tuple[Place, nn.Module]]:
        """Give a place to each module that has none. Call `remove_outdated` first."""
        changed, self.changed = self.changed, []
        if not self.places and (root := self.root()) is not None:
            yield from self._add(None, "", root)
        for parent, key in changed:
            if self._has(parent) and (child := self._child_of(parent, key)) is not None:
                yield from self._add(parent, key, child)

    def clear(self) -> list[Place]:
        removed = list(self.places.values())
        self.places, self.changed = {}, []
        for place in removed:  # so that they are freed now, and not by the garbage collector
            place.children.clear()
            place.also_held_by.clear()
            place.also_holds.clear()
        return removed

    def _has(self, place: Place) -> bool:
        return self.places.get(place.address) is place

    @staticmethod
    def _child_of(parent: Place, key: Key) -> nn.Module | None:
        module = parent.module()
        return None if module is None else modules.child(module, key)

    def remove(self, top: Place) -> list[Place]:
        """Remove and return this place and those below it."""
        if top.parent is not None and top.parent.children.get(top.key) is top:
            del top.parent.children[top.key]
            self.changed.append((top.parent, top.key))
        removed = [top]
        for place in removed:  # grows meanwhile
            if self._has(place):
                del self.places[place.address]
            self.changed += place.also_held_by  # where the module may get its next place
            for key, other in place.also_holds.items():
                other.also_held_by.discard((place, key))
            removed += place.children.values()
            place.children.clear()
        return removed

    def _add(
        self, parent: Place | None, key: Key, module: nn.Module
    ) -> Iterator[tuple[Place, nn.Module]]:
        waiting = [(parent, key, module)]
        while waiting:
            parent, key, module = waiting.pop()
            first = self.places.get(id(module))
            if first is not None and first.module() is module:
                if parent is not None and parent.children.get(key) is not first:
                    first.also_held_by.add((parent, key))
                    parent.also_holds[key] = first
                continue
            path: tuple[str, ...] = ()
            depth = 0
            if parent is not None:
                part = key if isinstance(key, str) else str(key)
                path = parent.path if parent.is_wrapper else (*parent.path, part)
                depth = parent.depth + (parent.is_called or not parent.path) - parent.is_wrapper
            wrapped = modules.wrapped_key(module)
            kind = wrapped is not None, wrapped is not None or modules.has_forward(module)
            place = Place(weakref.ref(module), id(module), parent, key, path, depth, *kind)
            place.child_count = modules.child_count(module)
            self.places[id(module)] = place
            if parent is not None:
                parent.children[key] = place
            yield place, module
            waiting += [
                (place, inner, child)
                for inner, child in reversed(modules.children(module))
                if wrapped in (None, inner)
            ]
