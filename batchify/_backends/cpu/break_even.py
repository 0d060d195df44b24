"""Which graphs run faster on BLAS and LAPACK than as a kernel."""

from batchify._backends.cpu.target import Target
from batchify._ir import VIEW_OPS, Graph, Node, real_parts

# The size at which a kernel and the library took equally long in float64 with AVX2, and
# the kernel's cycles for each of the n ** 3 steps there.
_BREAK_EVEN = {
    "matmul": (150, 0.2),
    "cholesky": (150, 0.25),
    "lu": (200, 0.4),
    "qr": (100, 3),
    "eigh": (31, 12),
    "svd": (30, 24),
}
_ACROSS_ITEMS = "qr", "eigh", "svd"
_REPLAY_CYCLES_PER_ELEMENT = 1


def why_replay_is_faster(graph: Graph, target: Target) -> str | None:
    """Weighs what a kernel loses on large matrices against what it saves elsewhere."""
    losses = {node: _lost_cycles(node, target) for node in graph.walk() if node.outputs}
    if sum(losses.values()) <= 0:
        return None
    worst = max(losses, key=losses.__getitem__)
    shape = " by ".join(map(str, worst.inputs[0].shape[-2:]))
    return f"BLAS and LAPACK beat a kernel at the {worst.op} of {shape} matrices"


def _lost_cycles(node: Node, target: Target) -> float:
    """Against replay. The libraries gain about in proportion to the size."""
    if node.op not in _BREAK_EVEN:
        stored = node.op not in ("constant", *VIEW_OPS)
        return -_REPLAY_CYCLES_PER_ELEMENT * node.outputs[0].size * stored
    matrix = node.inputs[0]
    m, n = matrix.shape[-2:]
    k = node.inputs[1].shape[-1] if node.op == "matmul" else min(m, n)
    if not matrix.size * k:
        return 0
    even, cycles = _BREAK_EVEN[node.op]
    size = float(min(m, n, k))
    parts = real_parts(matrix.dtype)
    if node.op in _ACROSS_ITEMS:  # NumPy does these in float64, whatever it is given.
        lanes = target.vector_bytes * parts / matrix.dtype.itemsize
        size /= (lanes / 4) ** 0.7
        if n % 64 == 0:  # A whole column falls into the same few sets of the cache.
            size *= 2
    return cycles * matrix.size * k * (1 - even / (size * parts))
