"""Dumps all that a process holds, in Python's objects and in C's memory, and compares two."""

from __future__ import annotations

import ctypes
import sys

import sable_heap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_libc = ctypes.PyDLL(None)
_libc.malloc.restype = _libc.sbrk.restype = ctypes.c_void_p
_libc.lrand48.restype = ctypes.c_long
MALLOC = "the memory of C code"
_M_PERTURB = -6
_PT_LOAD, _PF_W = 1, 2
_PAGE = 4096
_SCRAMBLED = 1 << 21
_PLAIN: tuple[Any, ...] = (str, bytes, int, float)
_CODE = type((lambda: 0).__code__)
# Where the address of the hash table is in these.
_TABLES: dict[Any, int] = {dict: 32, set: 40, frozenset: 40}
_HOLD_A_HASH = ("_lru_list_elem", "ContextVar")  # which may be that of an address
# These hold nothing but other objects.
_CONTAINERS = (dict, list, tuple, set, frozenset, type, type(sys), type(lambda: 0), type(len), _CODE)


def wipe_freed_memory(wanted: bool) -> bool:
    """Have malloc erase what is freed, so that a dump shows only what is kept. Only glibc can."""
    return hasattr(_libc, "gnu_get_libc_version") and bool(_libc.mallopt(_M_PERTURB, 255 if wanted else 0))


def mappings() -> list[tuple[range, str]]:
    """Return the addresses of each mapping, and the name of the file whose start it holds."""
    found = []
    with open("/proc/self/maps") as lines:
        for line in lines:
            addresses, _, offset, _, _, *name = line.strip().split(None, 5)
            start, end = addresses.split("-")
            found.append((range(int(start, 16), int(end, 16)), "" if int(offset, 16) else "".join(name)))
    return found


def _number(address: int, size: int) -> int:
    return int.from_bytes(ctypes.string_at(address, size), sys.byteorder)


def _variables(library: int) -> bytes:
    """Copy the writable segments of the 64-bit ELF library that is loaded at that address."""
    if ctypes.string_at(library, 5) != b"\x7fELF\x02":
        return b""
    table, size, count = (
        library + _number(library + 32, 8),
        _number(library + 54, 2),
        _number(library + 56, 2),
    )
    segments = []
    for header in range(table, table + size * count, size):
        if _number(header, 4) == _PT_LOAD and _number(header + 4, 4) & _PF_W:
            start = library + _number(header + 16, 8)
            segments.append(ctypes.string_at(start & ~7, (_number(header + 40, 8) + start % 8 + 7) & ~7))
    return b"".join(segments)


def libraries(old_files: set[str]) -> dict[str, bytes]:
    """Copy the variables of each library that is not among old_files."""
    memory: dict[str, bytes] = {}
    for addresses, name in mappings():
        if ".so" in name and name not in old_files and name not in memory:
            memory[name] = _variables(addresses.start)
    return memory


def copy_malloc() -> tuple[int, bytearray]:
    """Return the address of malloc's memory, and a copy. Python's small objects are elsewhere."""
    for size in range(24, 1040, 16):  # glibc keeps a few freed blocks of each size without erasing them
        for _ in range(7):
            ctypes.memset(_libc.malloc(size), 0, size)
    start = next(addresses.start for addresses, name in mappings() if name == "[heap]")
    size = (_libc.sbrk(None) - start) // 8 * 8
    return start, bytearray((ctypes.c_char * size).from_address(start))


def erase_objects(start: int, copy: bytearray, heap: sable_heap.Heap) -> None:
    """Erase Python's large objects and tables from the copy. They hold counters, and hashes of addresses."""
    inside = range(start, start + len(copy))

    def erase(address: int, size: int) -> None:
        if address in inside:
            end = min(address - start + (size + 23) // 16 * 16, len(copy))  # with malloc's padding
            copy[address - start : end] = bytes(end - address + start)

    for kind, objects in heap.items():
        for base, offset in _TABLES.items():
            if issubclass(kind, base):
                for each in objects:
                    erase(_number(id(each) + offset, 8), base.__sizeof__(each) - base.__basicsize__)
        if issubclass(kind, (*_PLAIN, type, _CODE)):
            for each in objects:
                if id(each) in inside:
                    erase(id(each), type.__basicsize__ if isinstance(each, type) else each.__sizeof__())


def _clock_types() -> tuple[Any, ...]:
    module = sys.modules.get("_datetime")
    return (module.datetime, module.time, module.date) if module else ()


def c_objects(heap: sable_heap.Heap) -> dict[str, bytes]:
    """Copy the fields and the buffers of objects, by the name of their type."""
    memory: dict[str, bytes] = {}
    for kind, objects in heap.items():
        if issubclass(kind, _PLAIN + _CONTAINERS) or kind.__name__ in _HOLD_A_HASH:
            continue
        if issubclass(kind, _clock_types()):  # these have padding that holds anything
            continue
        size = max(vars(type)["__basicsize__"].__get__(kind) // 8 * 8 - 16, 0)
        parts = [ctypes.string_at(id(each) + 16, size) for each in objects]
        for each in objects:
            try:
                parts.append(hash(memoryview(each).tobytes()).to_bytes(8, sys.byteorder, signed=True))
            except TypeError:  # the type has no buffer
                break
            except (ValueError, BufferError):
                pass
        name = f"an object of type {kind.__name__}"
        memory[name] = memory.get(name, b"") + b"".join(parts)
    return memory


def values(heap: sable_heap.Heap) -> dict[int, Any]:
    """Return each number and text by its hash, and the next numbers of the C library's generators."""
    found = {hash(name): name for name in (f"rand() {_libc.rand()}", f"lrand48() {_libc.lrand48()}")}
    for base in _clock_types():
        found.update((hash(base.isoformat(each)), each) for each in heap.get(base, ()))
    for base in _PLAIN:
        objects = sable_heap.instances(heap, base)
        if base is float:  # NaN is hashed by its address
            objects = [each for each in objects if float.__eq__(each, each)]
        found.update(zip(map(base.__hash__, objects), objects))
    return found


def lasting(found: dict[int, Any], digests: set[int]) -> set[int]:
    """Return those hashes, but for the ones of addresses, which mean nothing to another process."""
    mapped = [addresses for addresses, _ in mappings()]

    def is_address(value: Any) -> bool:
        if isinstance(value, str):
            return " at 0x" in value
        return type(value) is int and value > 1 << 22 and any(value in addresses for addresses in mapped)

    return {digest for digest in digests if not is_address(found[digest])}


def differs(name: str, ours: bytes, theirs: bytes, mapped: list[range]) -> bool:
    """Whether our part of that name has a word that theirs lacks, other than a count or a pointer."""
    words: set[int] = set()
    known: set[int] = set()
    for start in range(0, max(len(ours), len(theirs)), _PAGE):
        our_page, their_page = ours[start : start + _PAGE], theirs[start : start + _PAGE]
        if our_page != their_page:
            words.update(memoryview(our_page).cast("Q"))
            known.update(memoryview(their_page).cast("Q"))
    return any(_is_data(word, mapped) and (name != MALLOC or _looks_random(word)) for word in words - known)


def _looks_random(word: int) -> bool:
    """The unused ends of malloc's blocks hold pieces of old text and byte code, which this rules out."""
    used = word.to_bytes(8, "big").lstrip(b"\0")
    return any(0x80 <= byte < 0xFF for byte in used) and sum(byte < 16 for byte in used) < 3


def _is_data(word: int, mapped: list[range]) -> bool:
    # Flags and padding are mostly 00, and erased memory is ff. So is the rest of a number of 32 bits.
    filled = sum(byte in (0, 255) for byte in word.to_bytes(8, "big"))
    if word >= 1 << 32:
        return word >= 1 << 48 and filled < 3
    # malloc scrambles the low bits of its own pointers.
    is_pointer = any(each.start - _SCRAMBLED < word < each.stop + _SCRAMBLED for each in mapped)
    return word >= 1 << 30 and filled == 4 and not is_pointer
