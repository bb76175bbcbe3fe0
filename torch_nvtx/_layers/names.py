"""Names the modules of the annotated trees, and keeps the C++ table of names up to date."""

import heapq
import weakref
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from torch import nn

from .. import _core
from .._session import metadata
from .._session.session import session
from .._wire import facts as wire_facts
from . import facts, modules
from .filters import is_marker
from .tree import Place, Tree


@dataclass(eq=False)
class Layer:
    """A module that is in at least one tree."""

    module: "weakref.ref[nn.Module]"
    trees: dict[Tree, bool] = field(default_factory=dict)  # for each: does its filter let it pass?
    name: str | None = None
    outer_name: str = ""  # if a filter leaves it out: the nearest layer around it that has a range

    @property
    def is_adopted(self) -> bool:
        return any(tree.is_adopted for tree in self.trees)


class Names:
    def __init__(self) -> None:
        self._layers: dict[int, Layer] = {}
        self._trees_by_name: dict[str, set[Tree]] = {}
        # For each class name: the highest N of a "Name#N" so far, and a heap of the freed ones.
        self._highest: dict[str, int] = {}
        self._freed: defaultdict[str, list[int]] = defaultdict(list)

    def layer_of(self, module: nn.Module) -> Layer | None:
        layer = self._layers.get(id(module))
        return layer if layer is not None and layer.module() is module else None

    def name_new_places(self, tree: Tree, root: nn.Module) -> None:
        if tree.name is None:
            tree.name = self._default_name(modules.unwrapped(root))
        self._trees_by_name.setdefault(tree.name, set()).add(tree)
        for place, module in tree.add_missing():
            self.release_where_gone(module)
            layer = self.layer_of(module)
            if layer is None:
                layer = self._layers[id(module)] = Layer(place.module)
            name = None
            if not (place.is_wrapper or is_marker(module) or tree.filter.include == ()):
                name = tree.filter.name_of(module, tree.name, place.path, place.depth)
                layer.outer_name = self._name_around(place) or tree.name
            layer.trees[tree] = name is not None
            if layer.name is None and name is not None:
                layer.name = name
                details = facts.parameter_count(module), facts.source_of(type(module))
                metadata.state(*wire_facts.layer(name, modules.class_name(module), *details))
            self._publish(id(module), layer)

    def _name_around(self, place: Place) -> str | None:
        while place.parent is not None:
            place = place.parent
            layer = self._layers.get(place.address) if place.is_called else None
            if layer is not None and (name := layer.name or layer.outer_name):
                return name
        return None

    def release_where_gone(self, module: nn.Module) -> None:
        """Take the module out of the trees that no longer hold it. `del` runs no hook."""
        layer = self.layer_of(module)
        for tree in list(layer.trees) if layer is not None else ():
            if (place := tree.places.get(id(module))) is not None and not place.is_current():
                self.release(tree, tree.remove(place))

    def release(self, tree: Tree, places: Iterable[Place]) -> None:
        for place in places:
            layer = self._layers.get(place.address)
            # A module may have died, and a new one taken its address.
            if layer is None or layer.module() is not place.module():
                continue
            layer.trees.pop(tree, None)
            if not any(layer.trees.values()):
                layer.name = None
            self._publish(place.address, layer)
            if not layer.trees:
                del self._layers[place.address]

    def release_tree(self, tree: Tree) -> None:
        self.release(tree, tree.clear())
        if tree.name is not None and tree in (users := self._trees_by_name.get(tree.name, set())):
            users.remove(tree)
            if not users:
                del self._trees_by_name[tree.name]
                base, _, number = tree.name.rpartition("#")
                if base in self._highest and number.isdecimal():
                    heapq.heappush(self._freed[base], int(number))

    def _default_name(self, model: nn.Module) -> str:
        if (layer := self.layer_of(model)) is not None and layer.name is not None:
            return layer.name

        def is_free(name: str) -> bool:
            roots = (tree.root() for tree in self._trees_by_name.get(name, ()))
            return all(root is None or modules.unwrapped(root) is model for root in roots)

        if is_free(base := modules.class_name(model)):
            return base
        while True:
            if self._freed[base]:
                number = heapq.heappop(self._freed[base])
            else:
                number = self._highest[base] = self._highest.get(base, 1) + 1
            if is_free(f"{base}#{number}"):
                return f"{base}#{number}"

    @staticmethod
    def _publish(address: int, layer: Layer) -> None:
        module = layer.module()
        if module is None or not layer.trees:
            _core.forget_layer(address)
            return
        shapes = any(tree.record_shapes and passes for tree, passes in layer.trees.items())
        autograd = session.autograd if shapes else None
        may_be_adopted = layer.name is None and not layer.is_adopted
        describe = autograd.describe_inputs if autograd else None
        _core.assign_layer(module, layer.name, layer.outer_name, may_be_adopted, describe)
