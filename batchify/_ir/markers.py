"""Primitives that change no value, only its derivative.

Each gives its first operands back. They are emitted only inside a function that is
being differentiated, and are gone once the outermost derivative is taken.
"""

from dataclasses import dataclass

from batchify._ir.graph import Graph, Source
from batchify._ir.keys import graph_key

MARKER_OPS = frozenset(
    {"stop_gradient", "differentiate_as", "root_of_squares", "may_fail", "custom_jvp"}
)


@dataclass(frozen=True, eq=False)
class CustomRule:
    """How a ``custom_jvp`` node is differentiated. Equal graphs make equal rules.

    Attributes:
        graph: ``(*results, *tangents of the arguments, *captured)`` to the results'
            tangents. It is linear in the tangents.
        users_call: For a user's rule, where the function was called.
    """

    graph: Graph
    arguments: int
    users_call: Source | None = None

    @property
    def results(self) -> int:
        return len(self.graph.outputs)

    def __hash__(self) -> int:
        return hash((len(self.graph.nodes), self.arguments))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, CustomRule)
            and self.arguments == other.arguments
            and graph_key(self.graph) == graph_key(other.graph)
        )
