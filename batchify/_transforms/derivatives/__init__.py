"""From the graph of a function to the graph of its derivative.

`rules.py` has a forward rule for each primitive. `forward.py` and `reverse.py` apply
them to a graph, and `jacobians.py` does that for each direction that is asked for.

A *tangent* is how much a value changes as the inputs move in one *direction*. Forward
mode *pushes* tangents from the inputs to the outputs. A *cotangent* is how much the
outputs, weighted by one direction, change with a value. Reverse mode *pulls* cotangents
the other way. A `Derivative` is either, and only *active* values have one.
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
