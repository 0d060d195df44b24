"""The functions that differentiate. Each is a function of one item.

A derivative is taken while tracing: the function is recorded as a graph of its own, and
that graph's derivative goes into the trace. So no engine knows of derivatives.
"""

from batchify._api.derivatives.custom import custom_jvp, stop_gradient
from batchify._api.derivatives.functions import grad, hessian, jacobian, value_and_grad
from batchify._api.derivatives.products import jvp, vjp

__all__ = [
    "custom_jvp",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "stop_gradient",
    "value_and_grad",
    "vjp",
]

for _public in (
    custom_jvp,
    grad,
    hessian,
    jacobian,
    jvp,
    stop_gradient,
    value_and_grad,
    vjp,
):
    _public.__module__ = "batchify"  # What a pickle refers to.
