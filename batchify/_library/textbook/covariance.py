"""Decides whether a covariance matrix is singular, by the rule of ``scipy.stats``."""

from typing import Any

import numpy as np

_NEGLIGIBLE = 1e6 * 2.0**-52  # An eigenvalue, as a share of the largest.


def whitening(
    cov: Any, whiten: Any, log_det: Any, failed: Any, allow_singular: bool
) -> tuple[Any, Any, Any, Any]:
    """Takes what Cholesky gave, and corrects it if the eigenvalues say otherwise.

    Returns:
        `whiten`, for which ``x @ whiten`` has unit variance; the logarithm of the
        product of the eigenvalues that count; their number; and, if `allow_singular`,
        `null`, for which ``x @ null`` is shorter than 1 where `x` is in the support.
    """
    rank, null = np.int64(len(cov)), np.zeros(cov.shape)
    # This bounds the condition number, so that few items need their eigenvalues.
    bound = np.trace(cov) * np.sum(whiten * whiten)
    if failed | ~(bound * _NEGLIGIBLE < 0.5):
        values = np.linalg.eigvalsh(cov)
        least = _NEGLIGIBLE * np.max(np.abs(values))
        if values[0] < -least:
            raise ValueError(
                "The input matrix must be symmetric positive semidefinite."
            )
        if values[0] <= least:
            if not allow_singular:
                raise np.linalg.LinAlgError(
                    "When `allow_singular is False`, the input matrix must be "
                    "symmetric positive definite."
                )
            values, vectors = np.linalg.eigh(cov)
            counts = values > least
            kept = np.where(counts, values, 1.0)
            whiten = np.where(counts, vectors / np.sqrt(kept), 0.0)
            null = np.where(counts, 0.0, vectors / (1000 * least))
            log_det, rank = np.sum(np.log(kept)), np.sum(counts)
    return whiten, log_det, rank, null if allow_singular else None
