"""Tells whether an error comes only from a value being traced.

Such an error must become a refusal. Any other is the loop's own: it fails the item, or
the function catches it.
"""

import re
import traceback

from batchify._control.numbers import is_number
from batchify._sandbox import bytecode
from batchify._structs.state import Namespace
from batchify._tracing import BatchedMatrix

TRACED_TEXT = re.compile(r"BatchedMatrix|<(bool|u?int|b?float|complex)\d*>")
_TRACED_CLASS = re.compile(
    "Traced(Array|Scalar|Number|Generator)|ListInLoop|PickedText"
)
# What a traced value cannot do only where the real one cannot, such as len(1.0).
_ALSO_IN_THE_LOOP = re.compile(
    r"object is not (callable|iterable|reversible|subscriptable)|has no len\(\)"
    r"|support item (assignment|deletion)|unhashable type|define __round__"
    r"|must be an iterable|non-iterable"
)
_NEEDS_REAL = re.compile(r"complex|not supported for the input types")
_NUMBER_TYPES = {"int", "float", "complex"}


def needs_real_numbers(error: BaseException, text: str) -> bool:
    return isinstance(error, TypeError) and bool(_NEEDS_REAL.search(text))


def is_due_to_tracing(error: BaseException, text: str) -> bool:
    if _ALSO_IN_THE_LOOP.search(text):
        return False
    if _TRACED_CLASS.search(text):
        return True
    if bytecode.was_raised(error):  # Its message may well show a traced value.
        return _rejects_a_traced_number(error)
    return bool(TRACED_TEXT.search(text))


def _rejects_a_traced_number(error: BaseException) -> bool:
    """As ``Fraction(x)`` does: to uncopied code, a traced number is no `float`."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    module = str(dict.get(frame.f_globals, "__name__"))
    knows_traced = isinstance(frame.f_globals, Namespace) or module.startswith(
        "batchify."
    )
    if knows_traced or not isinstance(error, TypeError):
        return False
    names = set(frame.f_code.co_names)
    tests_number_types = "isinstance" in names and not names.isdisjoint(_NUMBER_TYPES)
    return tests_number_types and any(
        isinstance(x, BatchedMatrix) and is_number(x) for x in frame.f_locals.values()
    )
