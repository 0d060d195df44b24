"""What functions do with ``x[mask]``, whose length differs from item to item.

A rule carries the masks through a function, at any length, until a reduction, a product
or a solve cancels them. A function with no rule is traced once for each count instead.
"""

from batchify._library.masks import (
    elementwise,  # noqa: F401
    finding,  # noqa: F401
    indexing,  # noqa: F401
    linalg,  # noqa: F401
    making,  # noqa: F401
    products,  # noqa: F401
    reductions,  # noqa: F401
    series,  # noqa: F401
    shapes,  # noqa: F401
)
