"""The half-precision dtypes. bfloat16 is left out where ml_dtypes is not installed."""

import numpy as np

try:
    from ml_dtypes import bfloat16, finfo
except ImportError:
    HALVES, finfo = [np.dtype(np.float16)], np.finfo
else:
    HALVES = [np.dtype(np.float16), np.dtype(bfloat16)]


def kind(dtype):
    """bfloat16's own is "V"."""
    return "f" if dtype in HALVES else dtype.kind


def widened(x):
    """A half as float32, and anything else as it is."""
    is_numpy = isinstance(x, np.ndarray | np.generic)
    return x.astype(np.float32) if is_numpy and x.dtype in HALVES else x
