"""What a call will do, as figures, text and HTML."""

import html
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs
import numpy as np

from batchify._data import LeafType
from batchify._data.display import format_bytes, html_table, text_table
from batchify._data.ragged import Ragged
from batchify._errors import quote
from batchify._ir import VIEW_OPS, Graph, Node, Source, known_steps, number_kind
from batchify._once import once
from batchify._runtime.blocks import Job
from batchify._runtime.call import Call
from batchify._runtime.folding import Folding
from batchify._runtime.program import Program
from batchify._runtime.ragged import NewRows
from batchify._runtime.running import broadcast_leaves, reading_job
from batchify._transforms import count_flops

Rows = Sequence[Sequence[str]]

_MAX_ROWS = 60
_MAX_SOURCE_LINES_SHOWN = 2000
_UNLISTED = VIEW_OPS | {"constant", "alarm"}


@attrs.frozen(repr=False, eq=False, slots=False)
class Plan:
    """What `f.explain` returns. Print it, or show it in a notebook.

    It also lists the fields that are read, the operations on each source line, what
    became of each loop, the arrays that the function adds into, and the line at which
    a call on float32 first widens to float64.

    Attributes
    ----------
    engine : str
        ``"fused"`` or ``"replay"``.
    reason : str
        Why that engine was chosen.
    kernels : int
        How many launches pass over the batch, if it runs as one block. The small launch
        that finishes a ``reduce`` on a GPU is not counted.
    source : str
        The generated code, or the operations that are replayed.
    flops : int
        Floating-point operations for the whole batch. A sine counts as one, and a loop
        whose length depends on values counts as one step.
    bytes_moved : int
        What the launches read and write.
    peak_bytes : int
        The result and the temporaries at their largest. Inputs do not count, nor do the
        few megabytes in which a CPU rearranges transposed or byte-swapped ones.

    Examples
    --------
    >>> plan = batched(lambda x: 2 * x).explain(Batched.from_arrays(np.ones((100, 3))))
    >>> plan.flops, plan.bytes_moved
    (300, 4800)
    """

    __module__ = "batchify"

    engine: str
    reason: str
    kernels: int
    flops: int
    bytes_moved: int
    peak_bytes: int
    _title: str
    _sections: dict[str, Rows]
    _generate: Callable[[], str]

    @once
    def source(self) -> str:
        """The generated code, or the operations that are replayed."""
        return self._generate()

    def __repr__(self) -> str:
        lines = [self._title, *text_table(self._summary())]
        for heading, rows in self._sections.items():
            lines += [heading, *text_table(rows)]
        return "\n".join([*lines, "The generated code is in .source."])

    def _repr_html_(self) -> str:
        parts = [f"<strong>{html.escape(self._title)}</strong>"]
        parts.append(html_table((), self._summary()))
        for heading, rows in self._sections.items():
            parts += [f"<strong>{html.escape(heading)}</strong>", html_table((), rows)]
        lines = self.source.splitlines()
        if len(lines) > _MAX_SOURCE_LINES_SHOWN:
            lines[_MAX_SOURCE_LINES_SHOWN:] = ["... (the rest is in .source)"]
        code = html.escape("\n".join(lines))
        parts.append(
            "<details><summary>Generated code</summary>"
            f'<pre style="max-height:30em;overflow:auto">{code}</pre></details>'
        )
        return f"<div>{''.join(parts)}</div>"

    def _summary(self) -> Rows:
        return [
            ("engine", f"{self.engine}: {self.reason}"),
            ("kernels", f"{self.kernels:,}"),
            ("flops", f"{self.flops:,}"),
            ("bytes moved", format_bytes(self.bytes_moved)),
            ("peak memory", format_bytes(self.peak_bytes)),
        ]


def make_plan(program: Program, call: Call, device: str) -> Plan:
    job = reading_job(program, call, device)
    engine, count = job.engine, math.prod(call.shape)
    items = " x ".join(f"{n:,}" for n in call.shape)
    sections = _sections(program, call, engine.name == "fused")
    return Plan(
        engine.name,
        engine.reason,
        engine.executable.kernels,
        count * count_flops(program.body) + count_flops(program.prelude),
        _bytes_moved(program, job),
        _peak_bytes(program, call, job),
        f"Plan for {program.name}: {items} items on {device}",
        {heading: _shortened(rows) for heading, rows in sections.items() if rows},
        lambda: engine.executable.source,
    )


def _sections(program: Program, call: Call, is_fused: bool) -> dict[str, Rows]:
    per_item = "Fused into the kernel" if is_fused else "Replayed"
    return {
        "Reads": _reads(program, call),
        "Adds into": [
            (x.argument.name, str(x.argument.type), f"by np.{x.kind}")
            for x in program.accumulations.values()
        ],
        "Widens to float64": _widening(program, call),
        "Loops": [(quote(line), fate) for line, fate in program.traced.loops],
        "Hoisted: once per call": _operations(program.prelude.walk()),
        f"{per_item}: for each item": _operations(program.body.walk()),
        "An item fails with": [
            (f"{exception.__name__}: {message.partition(chr(10))[0]}", _line(source))
            for exception, message, source in program.failures
        ],
        f"Builds {_result_name(program)}": _builds(program),
    }


def _bytes_moved(program: Program, job: Job) -> int:
    body, reduced = program.body, program.folded.outputs if program.folded else 0
    if job.engine.name == "fused":  # It never writes an item's part of a reduction.
        per_item = sum(v.nbytes for v in body.inputs if v.batched)
        per_item += sum(v.nbytes for v in body.outputs[reduced:])
    else:
        per_item = _replayed_bytes(body) + sum(v.nbytes for v in body.outputs[:reduced])
    per_item += job.copied_bytes_per_item()
    ragged = sum(x.nbytes for x in job.inputs if isinstance(x, Ragged | NewRows))
    shared = sum(v.nbytes for v in program.prelude.outputs)
    return math.prod(job.shape) * per_item + ragged + shared


def _peak_bytes(program: Program, call: Call, job: Job) -> int:
    engine, count = job.engine, math.prod(call.shape)
    block = min(job.largest_block(), count)
    if program.folded:
        peak = Folding(job).peak_bytes()
    else:
        peak = count * program.allocate.item_bytes
        peak += block * job.copied_bytes_per_item() + engine.scratch_bytes(block)
        # Ragged results are kept whole. Other new rows exist for one block at a time.
        leaves = broadcast_leaves(program, call)
        kept = sum(leaves[i].nbytes for i in set(program.ragged_outputs.values()))
        written = sum(x.nbytes for x in job.inputs if isinstance(x, NewRows))
        peak += kept + (written - kept) * block // max(count, 1)
    peak += engine.kernel_bytes(block)
    # The gradient by a large table is added up in a target that the call allocates.
    targets = [x.argument.type for _, x in program.scattered_into]
    gradients = [type for _, type in program.folded.scattered] if program.folded else []
    for number, type in enumerate(targets + gradients):
        peak += engine.copied_target_bytes(number, type, count)
    return peak + sum(math.prod(shape) * dtype.itemsize for shape, dtype in gradients)


def _replayed_bytes(graph: Graph) -> int:
    total = 0
    for node in graph.nodes:
        if node.regions:
            total += sum(map(_replayed_bytes, node.regions)) * (known_steps(node) or 1)
        elif node.op == "update":
            total += 2 * node.inputs[1].nbytes
        elif node.op == "scatter":
            total += 3 * node.inputs[-1].nbytes
        elif node.op not in _UNLISTED:
            operands = node.outputs if node.op == "gather" else node.inputs
            total += sum(v.nbytes for v in (*operands, *node.outputs) if v.batched)
    return total


def _shortened(rows: Rows) -> Rows:
    if len(rows) <= _MAX_ROWS:
        return rows
    rest = (f"... and {len(rows) - _MAX_ROWS:,} more", *[""] * (len(rows[0]) - 1))
    return [*rows[:_MAX_ROWS], rest]


def _type_name(type: LeafType) -> str:
    return f"{type.dtype.name}[{','.join(type.sizes)}]"


def _line(source: Source | None) -> str:
    return quote(source) if source else ""


def _reads(program: Program, call: Call) -> Rows:
    prelude = program.prelude
    used = {value for node in prelude.nodes for value in node.inputs}
    used.update(prelude.outputs)
    pinned = dict(program.pinned)
    ragged = {
        value: _type_name(LeafType(leaf.data.shape[1:], leaf.dtype, "ragged"))
        for value, leaf in zip(program.batched_inputs, call.leaves, strict=False)
        if isinstance(leaf, Ragged)
    }
    rows = [
        (v.name, ragged.get(v, str(v.type)), "per item")
        for v in program.pick_read(program.batched_inputs)
        if v not in program.traced.reserved
    ]
    for i, value in enumerate(program.shared_inputs):
        if i in pinned:
            rows.append((value.name, str(value.type), "shared, fixed in the code"))
        elif prelude.inputs[i] in used:
            rows.append((value.name, str(value.type), "shared"))
    return rows


def _widening(program: Program, call: Call) -> Rows:
    """The first line that works in float64 for each item, if the items hold none."""
    precision = program.options.precision
    if precision is None:
        floats = [x.dtype for x in call.leaves if number_kind(x.dtype) in "fc"]
        is_single = bool(floats) and not any(map(_is_double, floats))
        remark = "precision=np.float32 would prevent it"
    else:
        is_single = precision == np.float32
        remark = "this call keeps float64: see docs/limits.md"
    for node in program.body.walk() if is_single else ():
        is_work = node.op not in (*_UNLISTED, "read_row") and not node.regions
        if is_work and node.source and any(_is_double(x.dtype) for x in node.outputs):
            return [(quote(node.source), remark)]
    return []


def _is_double(dtype: np.dtype[Any]) -> bool:
    return dtype in (np.float64, np.complex128)


def _operations(nodes: Iterable[Node]) -> Rows:
    """The primitives that each line of the user's code became."""
    by_line: dict[Source, Counter[str]] = {}
    for node in nodes:
        if node.source and node.op not in _UNLISTED:
            name = node.attrs["kind"] if node.op == "reduce" else node.op
            by_line.setdefault(node.source, Counter())[name] += 1
    return [
        (
            quote(source),
            ", ".join(op if n == 1 else f"{n} {op}" for op, n in counts.items()),
        )
        for source, counts in by_line.items()
    ]


def _result_name(program: Program) -> str:
    cls = program.traced.result_tree.cls
    return cls.__name__ if cls else "the result"


def _builds(program: Program) -> Rows:
    inputs = {"batched": program.batched_inputs, "shared": program.shared_inputs}
    reduction = program.options.reduce
    computed = f"the {reduction} of the items" if reduction else "computed"
    return [
        (
            path or "(item)",
            _type_name(type),
            f"passed through from {inputs[source][i].name}"
            if source in inputs
            else computed,
        )
        for path, type, (source, i) in zip(
            program.traced.result_tree.paths,
            program.types,
            program.origins,
            strict=True,
        )
    ]
