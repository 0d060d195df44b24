"""Finds the C functions that a kernel calls on Windows.

LLVM would take each from the library that was loaded last. That may be the old
``msvcrt.dll``, whose mathematics is less exact than that of the Universal C Runtime,
which Python and NumPy use.
"""

import ctypes
import struct
from collections.abc import Iterator, Mapping

# ``ntdll`` has ``__chkstk``, which touches each page of a large stack frame in turn.
_LIBRARIES = "ucrtbase", "ntdll"
# C's headers define these inline, as calls to functions with other names.
_EXPORTED_AS = {"hypotf": "_hypotf", "timespec_get": "_timespec64_get"}

# An Elf64_Sym: where its name starts, and which section defines it, if any.
_ELF_SYMBOL = struct.Struct("<I2xH16x")


def c_functions(sections: Mapping[bytes, bytes]) -> dict[str, int | None]:
    """The address of each function that an ELF object uses, and Windows provides."""
    libraries = [ctypes.CDLL(name) for name in _LIBRARIES]
    addresses: dict[str, int | None] = {}
    for name in _undefined_symbols(sections):
        for library in libraries:
            if function := getattr(library, _EXPORTED_AS.get(name, name), None):
                addresses.setdefault(name, ctypes.cast(function, ctypes.c_void_p).value)
    return addresses


def _undefined_symbols(sections: Mapping[bytes, bytes]) -> Iterator[str]:
    names = sections[b".strtab"]
    for start, section in _ELF_SYMBOL.iter_unpack(sections[b".symtab"]):
        if start and not section:
            yield names[start : names.index(b"\0", start)].decode()
