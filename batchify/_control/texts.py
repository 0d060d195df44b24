"""A string that each item picks from a few, as in ``"NESW"[quadrant]``.

To part the paths for each string traces all that follows once for each. But most such
strings are only compared, or passed on and dropped, so that is put off until needed.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from batchify._control.branches import BranchingTrace
from batchify._control.truth import as_bool, truth
from batchify._sandbox.proxies import Proxy
from batchify._sandbox.snapshot import Holder
from batchify._tracing import BatchedMatrix, Refusal, call_numpy

_NEEDS_A_STRING = Refusal(
    "this needs a string that differs from item to item", "Work with its index instead."
)


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(self: "PickedText", other: Any) -> Any:
        answers = call_numpy(np.array, [bool(compare(x, other)) for x in self._texts])
        return as_bool(truth(answers[self._position]))

    return method


class PickedText(Holder, Proxy):
    """Stands for ``texts[position]``, until a use blames this class."""

    __class__ = str  # type: ignore[assignment] # For `isinstance`.

    def __init__(
        self, trace: BranchingTrace, texts: Sequence[str], position: BatchedMatrix
    ) -> None:
        self._trace, self._texts, self._position = trace, texts, position
        trace.proxies.add(PickedText)

    def give_up(self, *args: Any) -> NoReturn:
        self._trace.give_up({PickedText}, _NEEDS_A_STRING)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(str, name):
            raise AttributeError(f"'str' object has no attribute {name!r}")
        if name not in ("upper", "lower"):
            self.give_up()
        texts = [getattr(text, name)() for text in self._texts]
        return lambda: PickedText(self._trace, texts, self._position)

    def __format__(self, spec: str = "") -> str:
        return "<str>" if self._trace.in_message else self.give_up()

    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __str__ = __repr__ = __format__
    __hash__ = __len__ = __getitem__ = __contains__ = __copy__ = __deepcopy__ = give_up
