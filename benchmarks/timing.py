"""Times calls against each other."""

import time

import numpy as np


def seconds_of(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def best_of(calls, rounds):
    """In turns, so that a busy moment of the machine slows all of them alike."""
    return np.min([list(map(seconds_of, calls)) for _ in range(rounds)], axis=0)
