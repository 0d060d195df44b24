"""Refuses an option of one of SciPy's functions by its name."""

from typing import NoReturn

from batchify._tracing import refuse
from batchify._tracing.ragged import RaggedArray


def refuse_option(function: str, option: str, fix: str) -> NoReturn:
    refuse(f"{function} cannot be batched with {option}", fix)


def is_ragged(x: object) -> bool:
    return isinstance(x, RaggedArray)
