"""NumPy's functions, methods and operators on traced arrays.

Importing this package fills the registry. To add a function, write its definition with
`define.defines` (a ufunc's with `ufuncs.elementwise`), and a row in its table of tests.
"""

from batchify._numpy_api import (  # noqa: F401
    arithmetic,
    choosing,
    creation,
    floating,
    indexing,
    joining,
    methods,
    numeric,
    operators,
    products,
    ragged,
    reductions,
    shapes,
    signals,
    sorting,
    statistics,
)
