"""Splits off the work that is the same for every item."""

from batchify._ir import VIEW_OPS, Graph
from batchify._transforms.copying import GraphCopy
from batchify._transforms.dead_code import remove_dead_code

_FREE = VIEW_OPS | {"constant"}


def hoist_shared(graph: Graph) -> tuple[Graph, Graph]:
    """A prelude that runs once per call, and a body that runs for each item.

    The prelude takes the shared inputs. The body takes the batched inputs and then the
    prelude's outputs. Views and constants cost nothing, so they stay in the body, where
    an engine can see through them.
    """
    prelude = GraphCopy(value for value in graph.inputs if not value.batched)
    body = GraphCopy((value for value in graph.inputs if value.batched), _FREE)
    for node in graph.nodes:
        shared = node.outputs and not node.outputs[0].batched
        (prelude if shared else body).copy(node)
    per_item = body.finish(graph.outputs)
    return remove_dead_code(prelude.finish(body.captured)), per_item
