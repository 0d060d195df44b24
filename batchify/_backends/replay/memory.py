"""Predicts how much memory a replay holds, from the graph alone."""

from collections import Counter

from batchify._backends.replay.lifetimes import direct_writes, last_uses, plan_reuse
from batchify._ir import VIEW_OPS, Graph, Node, Value, carried, known_steps

_INDEX_BYTES = 3 * 8  # For the lists of the items that run, go on and have finished.


def peak_bytes_per_item(graph: Graph, *, outputs_given: bool = True) -> int:
    """The most that one item's temporaries take at once. Inputs do not count."""
    given = direct_writes(graph) if outputs_given else {}
    owners: dict[Value, Value] = {}  # A view keeps the whole of its base alive.
    holders: Counter[Value] = Counter()
    held = peak = 0
    reuses = plan_reuse(graph, () if outputs_given else graph.inputs)
    for node, dying in zip(graph.nodes, last_uses(graph), strict=True):
        for value in node.outputs:
            if node.op in VIEW_OPS and not _copies(node):
                if node.inputs[0] in owners:
                    owners[value] = owners[node.inputs[0]]
                    holders[owners[value]] += 1
            elif value.batched and value not in given:
                owners[value] = value
                holders[value] = 1
                held += value.nbytes
        reused = sum(x.nbytes for x in reuses[node].operands if x.batched)
        peak = max(peak, held - reused + _workspace(node))
        for owner in (owners[value] for value in dying if value in owners):
            holders[owner] -= 1
            held -= 0 if holders[owner] else owner.nbytes
    return peak


def _copies(view: Node) -> bool:
    """Whether it is a reshape that merges axes which need not be adjacent."""
    (x,), (result,) = view.inputs, view.outputs
    if view.op != "reshape" or not x.made_by(*VIEW_OPS):
        return False
    return [n for n in x.shape if n > 1] != [n for n in result.shape if n > 1]


def _workspace(node: Node) -> int:
    """What the operation allocates for itself, for each item."""
    results = sum(value.nbytes for value in node.outputs if value.batched)
    if not results:
        return 0
    if node.regions:
        inside = max(peak_bytes_per_item(r, outputs_given=False) for r in node.regions)
        if carried(node) and known_steps(node) is not None:
            state = node.outputs[: carried(node)]
            return inside + sum(v.nbytes for v in state if v.batched)
        # The operands of the items that go on are copied.
        return inside + sum(v.nbytes for v in node.inputs if v.batched) + _INDEX_BYTES
    if node.op in ("qr", "eigh", "svd"):  # NumPy works on copies in double precision.
        single = node.inputs[0].dtype.char in "fF"
        return (node.inputs[0].nbytes + results) * (3 if single else 1)
    if node.op == "select":
        return 0 if node.inputs[0].made_by("broadcast") else results
    return results if node.op == "gather" else 0
