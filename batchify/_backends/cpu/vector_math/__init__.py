"""Elementary functions on whole vectors.

Each reduces its argument, exactly where that matters, and sums a polynomial. A lane's
result never depends on its neighbours. All need fused multiply-adds. The tests hold
each function's bound on its error, which is at most 3 ulp.
"""

from collections.abc import Callable, Sequence

from batchify._backends.cpu.vector_math import exponential, logarithmic, powers, special
from batchify._backends.cpu.vector_math import trigonometric as circular
from batchify._backends.cpu.vector_math.hypotenuse import hypot
from batchify._backends.cpu.vector_math.remainder import fmod
from batchify._backends.cpu.writer import Reg, outlined


def _called(name: str, body: Callable[..., Reg]) -> Callable[..., Reg]:
    """Compiled once for a kernel, however often it is used."""
    return lambda *xs: outlined(f"vector_{name}", lambda *ys: [body(*ys)], *xs)[0]


def _one_of_two(body: Callable[[Reg], Sequence[Reg]], which: int) -> Callable[..., Reg]:
    return lambda x: outlined(f"vector_{body.__name__}", body, x, results=2)[which]


_BODIES: dict[str, Callable[..., Reg]] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "log": logarithmic.log,
    "log2": logarithmic.log2,
    "log10": logarithmic.log10,
    "log1p": logarithmic.log1p,
    "asinh": logarithmic.asinh,
    "acosh": logarithmic.acosh,
    "atanh": logarithmic.atanh,
    "tan": circular.tan,
    "asin": circular.asin,
    "acos": circular.acos,
    "atan": circular.atan,
    "atan2": circular.atan2,
    "pow": powers.power,
    "cbrt": powers.cbrt,
    "lgamma": special.lgamma,
    "fmod": fmod,
}

# By their names in C.
VECTOR_FUNCTIONS: dict[str, Callable[..., Reg]] = {
    **{name: _called(name, body) for name, body in _BODIES.items()},
    "sin": _one_of_two(circular.sincos, 0),
    "cos": _one_of_two(circular.sincos, 1),
    "erf": _one_of_two(special.erf_and_erfc, 0),
    "erfc": _one_of_two(special.erf_and_erfc, 1),
    "hypot": hypot,
}
