"""Prints the kernel IR in a language of C's family: CUDA C++ or OpenCL C.

This prints one item's work. The kernel around it, which says where arrays lie and which
thread takes which item, is each backend's own.
"""

from batchify._backends.c_like.dialect import Dialect
from batchify._backends.c_like.expressions import literal
from batchify._backends.c_like.statements import BodyWriter, block

__all__ = ["BodyWriter", "Dialect", "block", "literal"]
