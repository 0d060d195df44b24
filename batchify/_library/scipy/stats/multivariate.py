"""``scipy.stats.multivariate_normal``."""

import math
from typing import Any

import numpy as np

from batchify._library.derivatives import stopped
from batchify._library.masks.aligning import align, operand
from batchify._library.numpy.linalg.factors import triangular_solve
from batchify._library.numpy.linalg.operands import Matrix, diagonal, require_finite
from batchify._library.numpy.selection import Selection, filled, whole_of
from batchify._library.random.generator import TracedGenerator
from batchify._library.scipy.stats.univariate import Arguments
from batchify._library.textbook import covariance
from batchify._tracing import (
    as_matrix,
    bind_all,
    call_numpy,
    cast,
    current_trace,
    fail_if,
    refuse,
)

_LOG_2PI = math.log(2 * math.pi)


class MultivariateNormal:
    def _freeze(
        self,
        mean: Any = None,
        cov: Any = 1,
        allow_singular: Any = False,
        seed: Any = None,
        **options_of_cdf: Any,
    ) -> tuple[Arguments, dict[str, Any]]:
        """SciPy checks and factors `cov` at once, so a later write does not count."""
        options = {"allow_singular": allow_singular}
        if isinstance(cov, Selection):
            return Arguments((mean, cov.copy()), options), {"cov": cov.copy()}
        mean, matrix = _mean_and_matrix(mean, cov)
        cov = cov if _is_factored(cov) else matrix
        _whitening(cov, matrix, allow_singular)
        attributes = {"mean": mean, "cov": matrix.copy(), "dim": len(mean)}
        return Arguments((mean, cov), options), attributes

    def logpdf(
        self, x: Any, /, mean: Any = None, cov: Any = 1, allow_singular: Any = False
    ) -> Matrix:
        if isinstance(cov, Selection) and cov.ndim == 2 and np.ndim(x) == 1:
            offset = x if mean is None else np.subtract(x, mean)
            return self._logpdf_of_some(offset, cov, allow_singular)
        mean, matrix = _mean_and_matrix(mean, cov)
        whiten, log_det, rank, null = _whitening(cov, matrix, allow_singular)
        x = as_matrix(x)
        x = x.astype(float) if x.ndim else cast(x, float)  # It may be ragged.
        offsets = (x[..., None] if len(mean) == 1 and x.ndim < 2 else x) - mean
        squares = np.sum(np.square(offsets @ whiten), -1)
        value = -0.5 * (rank * _LOG_2PI + log_det + squares)
        if null is not None:
            in_support = np.sum(np.square(offsets @ null), -1) < 1
            value = np.where(in_support | (rank == len(mean)), value, -np.inf)
        return _squeezed(value)

    def _logpdf_of_some(self, offset: Any, cov: Any, allow_singular: Any) -> Matrix:
        """For ``cov[np.ix_(seen, seen)]``, as when some sensors are missing.

        Independent variables take the place of the others, and their density is taken
        out again. Their variance is a mean eigenvalue, so no matrix becomes singular.
        """
        operands = [operand(offset), operand(cov)]
        (offset, cov), _ = align(operands, [["side"], ["side", "side"]])
        count, bound = cov.shape[0], len(whole_of(cov))
        fail_if(count == 0, ValueError, "'cov' is empty.")
        variance = stopped(np.trace(filled(cov, 0)) / count)
        variance = np.where(variance > 0, variance, 1)
        whole = filled(cov.astype(float), variance * np.eye(bound))
        value = self.logpdf(filled(offset, 0), None, whole, allow_singular)
        return value + (bound - count) / 2 * (_LOG_2PI + np.log(variance))

    def pdf(
        self, x: Any, /, mean: Any = None, cov: Any = 1, allow_singular: Any = False
    ) -> Matrix:
        return np.exp(self.logpdf(x, mean, cov, allow_singular))

    def entropy(
        self, mean: Any = None, cov: Any = 1, allow_singular: Any = True
    ) -> Matrix:
        _, matrix = _mean_and_matrix(mean, cov)
        _, log_det, rank, _ = _whitening(cov, matrix, allow_singular)
        return 0.5 * (rank * (_LOG_2PI + 1) + log_det)

    def rvs(
        self,
        mean: Any = None,
        cov: Any = 1,
        size: Any = 1,
        random_state: Any = None,
        allow_singular: Any = True,
    ) -> Matrix:
        if not isinstance(random_state, TracedGenerator):
            refuse("random_state must be a Generator argument of the function", "")
        mean, matrix = _mean_and_matrix(mean, cov)
        _whitening(cov, matrix, allow_singular)
        return _squeezed(random_state.multivariate_normal(mean, matrix, size))


MULTIVARIATE = {"multivariate_normal": MultivariateNormal}


def _squeezed(x: Matrix) -> Matrix:
    is_one = [type(size) is int and size == 1 for size in x.shape]
    return x[tuple(0 if one else slice(None) for one in is_one)]


def _is_factored(cov: Any) -> bool:
    """Whether it is a ``scipy.stats.Covariance``, which holds real arrays."""
    return hasattr(cov, "log_pdet")


def _mean_and_matrix(mean: Any, cov: Any) -> tuple[Matrix, Matrix]:
    """A vector and a new matrix, from what SciPy accepts for them."""
    if _is_factored(cov):
        matrix = cast(cov.covariance, float)
        mean = cast(0.0 if mean is None else mean, float)
        return np.broadcast_to(mean, matrix.shape[-1:]), matrix
    cov = cast(1 if cov is None else cov, float)
    if mean is None:
        mean = np.zeros(cov.shape[0] if cov.ndim > 1 else 1)
    mean = call_numpy(np.asarray, mean, dtype=float)
    if (n := mean.size) == 1:
        mean, cov = mean.reshape(1), cov.reshape(1, 1)
    if mean.ndim != 1 or not n:
        raise ValueError("'mean' must be a vector that is not empty.")
    if cov.ndim < 2:
        cov = np.diag(cov) if cov.ndim else cov * np.eye(n)
    if cov.shape != (n, n):
        raise ValueError(
            f"'cov' has the shape {cov.shape}, but 'mean' has {n} entries."
        )
    return mean, cov


def _whitening(cov: Any, matrix: Matrix, allow_singular: Any) -> Any:
    """As `covariance.whitening`."""
    n = len(matrix)
    if _is_factored(cov):
        if cov.rank == n:
            return cov.whiten(np.eye(n)), cov.log_pdet, n, None
        allow_singular = True
    require_finite(matrix)
    factor, failed = bind_all("cholesky", matrix)
    inverse = triangular_solve(factor, cast(np.eye(n), float), lower=True)
    log_det = 2 * np.sum(np.log(diagonal(factor)))
    return current_trace().enter(covariance.whitening)(
        matrix, inverse.T, log_det, failed, bool(allow_singular)
    )
