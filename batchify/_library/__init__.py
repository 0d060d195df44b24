"""NumPy, SciPy, `math` and random numbers, written in terms of primitives.

Importing this package registers them with the tracer.
"""

from batchify._library import masks, numpy, scipy  # noqa: F401
from batchify._library.numpy import linalg  # noqa: F401
from batchify._library.textbook import rotations, splines  # noqa: F401
