"""A progress bar for long calls, shown only where someone is watching."""

import importlib.util
import sys
import time
from typing import Any, Self

from batchify._config import config

SECONDS_BEFORE_BAR = 1.0


class Progress:
    def __init__(self, name: str, total: int) -> None:
        self._name, self._total = name, total
        self._started = time.perf_counter()
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance_to(self, done: int) -> None:
        if self._bar is not None:
            self._bar.update(done - self._bar.n)
        elif (
            done < self._total
            and time.perf_counter() - self._started >= SECONDS_BEFORE_BAR
            and config.progress
            and (bar := _bar_class())
        ):
            self._bar = bar(
                desc=self._name,
                total=self._total,
                initial=done,
                unit=" items",
                unit_scale=True,
                leave=False,
            )


def _bar_class() -> Any:
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    if not in_notebook and not (sys.stderr and sys.stderr.isatty()):
        return None
    has_widgets = in_notebook and importlib.util.find_spec("ipywidgets")
    return importlib.import_module("tqdm.notebook" if has_widgets else "tqdm").tqdm
