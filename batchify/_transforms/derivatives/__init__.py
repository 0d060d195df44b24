"""From the graph of a function to the graph of its derivative.

`rules.py` has a forward rule for each primitive. `forward.py` and `reverse.py` apply
them to a graph, and `jacobians.py` does that for each direction that is asked for.
"""

from batchify._transforms.derivatives.activity import NoDerivativeError
from batchify._transforms.derivatives.copying import without_markers
from batchify._transforms.derivatives.jacobians import (
    Differentiable,
    Mode,
    RaggedInput,
    is_linear,
)

__all__ = [
    "Differentiable",
    "Mode",
    "NoDerivativeError",
    "RaggedInput",
    "is_linear",
    "without_markers",
]
