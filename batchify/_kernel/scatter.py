"""``scatter`` in a kernel: runs are cut into pieces of a few adjacent numbers."""

from batchify._ir import Node
from batchify._kernel.frame import Frame
from batchify._kernel.indexing import divide, to_int64

_NUMBERS_IN_A_PIECE = 4


def lower_scatter(frame: Frame, node: Node) -> None:
    w, (flag, handle, starts, runs) = frame.w, frame.operands(node)
    runs = w.copy(runs) if runs.sums else runs
    wanted = flag[()] if frame.active is None else flag[()] & frame.active
    (count, length), parts = runs.shape, 2 if runs.dtype.kind == "c" else 1

    def add_pieces(first: int, pieces: int, width: int) -> None:
        """In each run, from its element `first` onward."""
        for task, own in w.shares(count * pieces):
            run, piece = divide(w.builder, task, pieces)
            start, left = starts[run,], first + piece * width
            fits = (start >= 0) & (start <= node.attrs["size"] - length)
            values = runs.read([(run, left + i) for i in range(width)])
            w.builder.scatter(
                node.attrs["kind"],
                handle[()].re,
                (own & wanted & fits).re,
                ((start + to_int64(w.builder, left)) * parts).re,
                *(part.re for x in values for part in (x.real, x.imag)[:parts]),
            )

    width = _NUMBERS_IN_A_PIECE // parts
    whole, rest = divmod(length, width)
    with w.operation(runs.size * max(1, runs.steps)):
        if whole:
            add_pieces(0, whole, width)
        if rest:
            add_pieces(whole * width, 1, rest)
    w.barrier()
