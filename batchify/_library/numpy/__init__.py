"""NumPy's functions, methods and operators on traced arrays.

Importing this package fills the registry. To add a function, write its definition with
`define.defines` (a ufunc's with `ufuncs.elementwise`), and a row in its table of tests.
"""

from batchify._library.numpy import (
    arithmetic,  # noqa: F401
    choosing,  # noqa: F401
    creation,  # noqa: F401
    floating,  # noqa: F401
    indexing,  # noqa: F401
    joining,  # noqa: F401
    methods,  # noqa: F401
    numeric,  # noqa: F401
    operators,  # noqa: F401
    products,  # noqa: F401
    ragged,  # noqa: F401
    reductions,  # noqa: F401
    shapes,  # noqa: F401
    signals,  # noqa: F401
    sorting,  # noqa: F401
    statistics,  # noqa: F401
)
