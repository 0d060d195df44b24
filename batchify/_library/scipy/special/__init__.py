"""``scipy.special`` on traced arrays."""

from batchify._library.scipy.special import (  # noqa: F401
    bessel,
    elementary,
    gamma,
    incomplete,
    lambert,
    normal,
)
