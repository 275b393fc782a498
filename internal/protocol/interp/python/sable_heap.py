"""Lists what an interpreter holds, so that a standby can see what its imports have kept."""

from __future__ import annotations

import gc
import itertools
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Heap = dict[type, list[Any]]


def by_type(ignoring: list[object]) -> Heap:
    """Return every live object, but for those in ignoring and the numbers and texts that only they hold."""
    gc.collect()
    objects = gc.get_objects()
    found = dict(zip(map(id, objects), objects))
    for each in (ignoring, *ignoring):
        found.pop(id(each), None)
    level = list(found.values())
    found.update((id(each), None) for each in ignoring)
    while level:
        # The collector tracks no number or text, nor a container of only those, and it passes over keys.
        keys = itertools.chain.from_iterable([each for each in level if type(each) is dict])
        held = list(itertools.filterfalse(gc.is_tracked, itertools.chain(gc.get_referents(*level), keys)))
        new = {key: each for key, each in dict(zip(map(id, held), held)).items() if key not in found}
        found.update(new)
        level = list(new.values())
    heap: Heap = {}
    for each in found.values():
        heap.setdefault(type(each), []).append(each)
    return heap


def instances(heap: Heap, base: Any) -> list[Any]:
    return [each for kind, all_of_kind in heap.items() if issubclass(kind, base) for each in all_of_kind]


def holder(value: object) -> str:
    """Name a module's variable that holds value, for a message."""
    for name, module in list(sys.modules.items()):
        for variable, held in list(getattr(module, "__dict__", {}).items()):
            if held is value:
                return f"{name}.{variable}"
    return f"an object of type {type(value).__name__}"
