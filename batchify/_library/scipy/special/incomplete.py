"""``scipy.special``: incomplete gamma and beta functions, and those made from them."""

import numpy as np

from batchify._library.numpy.linalg.operands import Matrix
from batchify._library.scipy.special.laws import BETA, FISHER, GAMMA, STUDENT
from batchify._library.scipy.special.ufuncs import special


@special
def gammainc(a: Matrix, x: Matrix, /) -> Matrix:
    return GAMMA.probability([a], x, upper=False)


@special
def gammaincc(a: Matrix, x: Matrix, /) -> Matrix:
    return GAMMA.probability([a], x, upper=True)


@special
def gammaincinv(a: Matrix, p: Matrix, /) -> Matrix:
    return GAMMA.inverse([a], p, upper=False)


@special
def gammainccinv(a: Matrix, p: Matrix, /) -> Matrix:
    return GAMMA.inverse([a], p, upper=True)


@special
def betainc(a: Matrix, b: Matrix, x: Matrix, /) -> Matrix:
    return BETA.probability([a, b], x, upper=False)


@special
def betaincc(a: Matrix, b: Matrix, x: Matrix, /) -> Matrix:
    return BETA.probability([a, b], x, upper=True)


@special
def betaincinv(a: Matrix, b: Matrix, p: Matrix, /) -> Matrix:
    return BETA.inverse([a, b], p, upper=False)


@special
def betainccinv(a: Matrix, b: Matrix, p: Matrix, /) -> Matrix:
    return BETA.inverse([a, b], p, upper=True)


@special
def chdtr(df: Matrix, x: Matrix, /) -> Matrix:
    return GAMMA.probability([df / 2], x / 2, upper=False)


@special
def chdtrc(df: Matrix, x: Matrix, /) -> Matrix:
    return GAMMA.probability([df / 2], x / 2, upper=True)


@special
def chdtri(df: Matrix, p: Matrix, /) -> Matrix:
    return 2 * GAMMA.inverse([df / 2], p, upper=True)


@special
def stdtr(df: Matrix, t: Matrix, /) -> Matrix:
    return STUDENT.probability([df], t, upper=False)


@special
def stdtrit(df: Matrix, p: Matrix, /) -> Matrix:
    return STUDENT.inverse([df], p, upper=False)


@special
def fdtr(dfn: Matrix, dfd: Matrix, x: Matrix, /) -> Matrix:
    return FISHER.probability([dfn, dfd], x, upper=False)


@special
def fdtrc(dfn: Matrix, dfd: Matrix, x: Matrix, /) -> Matrix:
    return FISHER.probability([dfn, dfd], x, upper=True)


@special
def fdtri(dfn: Matrix, dfd: Matrix, p: Matrix, /) -> Matrix:
    return FISHER.inverse([dfn, dfd], p, upper=False)


@special
def pdtr(k: Matrix, mean: Matrix, /) -> Matrix:
    return GAMMA.probability([_past(k)], mean, upper=True)


@special
def pdtrc(k: Matrix, mean: Matrix, /) -> Matrix:
    return GAMMA.probability([_past(k)], mean, upper=False)


def _past(count: Matrix) -> Matrix:
    """At most `count` events have come as long as this one has not."""
    return np.where(count < 0, np.nan, np.floor(count) + 1)
