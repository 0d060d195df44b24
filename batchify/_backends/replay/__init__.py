"""Runs a graph one array operation at a time, on NumPy or on CuPy and cuBLAS."""

from batchify._backends.replay.executable import ReplayExecutable
from batchify._backends.replay.shared import evaluate_shared

__all__ = ["ReplayExecutable", "evaluate_shared"]
