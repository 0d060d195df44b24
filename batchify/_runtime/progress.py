"""A progress bar for long calls, shown only where someone is watching."""

import importlib.util
import sys
import time
from typing import Any, Self

from batchify._config import config

SECONDS_BEFORE_BAR = 1.0


class Progress:
    def __init__(self, name: str, total: int, at_once: bool) -> None:
        self._name, self._total = name, total
        self._started = 0.0  # After the first items, which may wait for a compiler.
        self._bar: Any = None
        self._delay = 0 if at_once else SECONDS_BEFORE_BAR
        if at_once:
            self.advance_to(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance_to(self, done: int) -> None:
        self._started = self._started or time.perf_counter()
        if self._bar is not None:
            self._bar.update(done - self._bar.n)
        elif (
            done < self._total
            and time.perf_counter() - self._started >= self._delay
            and is_watched()
        ):
            self._bar = _bar_class()(
                desc=self._name,
                total=self._total,
                initial=done,
                unit=" items",
                unit_scale=True,
                leave=False,
            )


def is_watched() -> bool:
    """Whether a bar is wanted, and would go to a person and not into a log."""
    is_terminal = getattr(sys.stderr, "isatty", bool)
    return config.progress and (_in_notebook() or is_terminal())


def _in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


def _bar_class() -> Any:
    has_widgets = _in_notebook() and importlib.util.find_spec("ipywidgets")
    return importlib.import_module("tqdm.notebook" if has_widgets else "tqdm").tqdm
