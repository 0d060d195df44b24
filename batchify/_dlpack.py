"""Passes bfloat16 through DLPack, which NumPy refuses to do.

The array travels as uint16, and the one byte of the capsule that names its type is
changed on the way.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from batchify._ir import is_bfloat16

_UNSIGNED, _BFLOAT = 1, 4  # kDLUInt, kDLBfloat


class _Tensor(ctypes.Structure):
    """The start of a ``DLTensor``."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    """The start of a ``DLManagedTensorVersioned``."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager_and_deleter", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Relabelled:
    """Exports the memory of `array` under another type code."""

    def __init__(self, array: Any, type_code: int) -> None:
        self._array, self._type_code = array, type_code

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._array.__dlpack__(**options)
        name = _name_of(capsule)
        address = _address_in(capsule, name)
        if name == b"dltensor_versioned":
            address += _Versioned.tensor.offset
        _Tensor.from_address(address).type_code = self._type_code
        return capsule


def exportable(array: Any) -> Any:
    """What to hand to another library's ``from_dlpack`` for `array`."""
    if not is_bfloat16(array.dtype):
        return array
    return _Relabelled(array.view(np.uint16), _BFLOAT)


def imported_by(from_dlpack: Callable[[Any], Any], tensor: Any) -> Any:
    """``from_dlpack(tensor)``, also if the tensor is of bfloat16."""
    if not str(getattr(tensor, "dtype", "")).endswith("bfloat16"):
        return from_dlpack(tensor)
    try:
        from ml_dtypes import bfloat16
    except ImportError as error:
        raise ImportError(
            "NumPy has bfloat16 only from the package ml_dtypes. Install that, or "
            "convert the tensor to float32."
        ) from error
    return from_dlpack(_Relabelled(tensor, _UNSIGNED)).view(bfloat16)
