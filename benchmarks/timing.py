"""Times calls against each other."""

import time

import numpy as np

_PAUSE, _MOST_PAUSES = 0.01, 50


def seconds_of(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def wait_for_idle_threads():
    """A library's threads may spin or free memory after a call, and slow the next."""
    for _ in range(_MOST_PAUSES):
        used = time.process_time()
        time.sleep(_PAUSE)
        if time.process_time() - used < _PAUSE / 4:
            return


def best_of(calls, rounds):
    """In turns, so that a busy moment of the machine slows all of them alike."""
    seconds = np.empty((rounds, len(calls)))
    for turn, position in np.ndindex(seconds.shape):
        wait_for_idle_threads()
        seconds[turn, position] = seconds_of(calls[position])
    return seconds.min(axis=0)
