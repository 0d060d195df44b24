"""Writes a whole OpenCL kernel: where the arrays lie, which items to take, the body."""

import functools
import string
from collections.abc import Iterable, Iterator
from importlib import resources
from typing import Any

import numpy as np

from batchify._backends.c_like import BodyWriter, Dialect, block, literal
from batchify._backends.opencl.planner import (
    BUFFER_SHIFT,
    CALL_HEADER,
    FUEL,
    Fold,
    Plan,
)
from batchify._ir import round_up
from batchify._kernel.ir import Array, Op, walk
from batchify._transforms import Reduction, neutral

KERNEL_NAME = "batchify_kernel"

OPENCL = Dialect(
    types={  # Here int8 and float16 would be vectors.
        "int8": "char",
        "int16": "short",
        "int32": "int",
        "int64": "long",
        "uint8": "uchar",
        "uint16": "ushort",
        "uint32": "uint",
        "uint64": "ulong",
        "float32": "float",
        "float64": "double",
    },
    cast="({T})",
    truncate="TRUNCATE_{T}",
    helper="{name}_{T}",
    float_helper="{name}_{T}",
    single_suffix="",
    unsigned_suffix="ul",
    from_bits={4: "as_float", 8: "as_double"},
    pointer="(__global {T}*)AT({address})",
    scatter=(
        "{{ const {T} run[] = {{{values}}}; "
        "scatter_{kind}_{T}((__global {T}*)AT({handle}) + {start}, run, {count}); }}"
    ),
)

_MOST_PRIVATE_TOTALS = 32

# With AVX-512, the LLVM 15 of Debian's PoCL has crashed as it packed the stores of long
# outputs into vectors. It leaves volatile ones alone. Short ones gain too much from it.
_LONGEST_PACKED_OUTPUT = 16
_UNPACKED = """\
#if __clang_major__ == 15 && defined(__AVX512F__)
#define UNPACKED volatile
#else
#define UNPACKED
#endif"""


def emit(plan: Plan) -> str:
    lines = [_UNPACKED, *_arithmetic(plan.dtypes), *_scatters(plan)]
    if plan.reduction:
        lines += _folding(plan.reduction, {fold.dtype for fold in plan.folds})
    return "\n".join([*lines, *_KernelWriter(plan).lines()]) + "\n"


@functools.cache
def emit_second_step(reduction: Reduction, dtype: np.dtype[Any]) -> str:
    """The kernel that combines the work-items' totals, for any function."""
    lines = [*_arithmetic([dtype]), *_folding(reduction, [dtype])]
    return "\n".join([*lines, _header("second_step", dtype)])


def scatter_ops(plan: Plan) -> list[Op]:
    ops = (op for op in walk(plan.kernel.body) if isinstance(op, Op))
    return [op for op in ops if op.name == "scatter"]


@functools.cache
def _read(name: str) -> str:
    return resources.files(__package__).joinpath(f"{name}.cl").read_text("ascii")


def _header(name: str, dtype: np.dtype[Any], **words: str) -> str:
    """OpenCL C has no templates, so a header is written out for each type."""
    return string.Template(_read(name)).substitute(words, T=OPENCL.type(dtype))


def _arithmetic(dtypes: Iterable[np.dtype[Any]]) -> Iterator[str]:
    # Products are fused with sums only where the kernel says fma.
    yield "#pragma OPENCL FP_CONTRACT OFF"
    yield _read("conversions")
    for dtype in sorted(dtypes, key=str):
        if dtype == np.float64:
            yield "#pragma OPENCL EXTENSION cl_khr_fp64 : enable"
        if dtype.kind in "iuf":
            yield _header("floats" if dtype.kind == "f" else "integers", dtype)


def _scatters(plan: Plan) -> Iterator[str]:
    for kind, dtype in dict.fromkeys((x.value, x.dtype) for x in scatter_ops(plan)):
        word, swap = "uint", "atomic_cmpxchg"
        if dtype.itemsize == 8:
            word, swap = "ulong", "atom_cmpxchg"
            yield "#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable"
        names = {"kind": kind, "Kind": kind.title()}
        yield _header("scatter", dtype, Word=word, compare_and_swap=swap, **names)


def _folding(reduction: Reduction, dtypes: Iterable[np.dtype[Any]]) -> Iterator[str]:
    chosen = "sum" if reduction == "mean" else reduction
    for name in "sum", "logsumexp", "max":
        yield f"#define IS_{name.upper()} {int(name == chosen)}"
    yield from (_header("folding", dtype) for dtype in sorted(dtypes, key=str))


def _stored_type(array: Array) -> str:
    """The size of OpenCL's bool is up to the device."""
    return "uchar" if array.dtype == bool else OPENCL.type(array.dtype)


class _KernelWriter:
    def __init__(self, plan: Plan) -> None:
        self.plan, kernel = plan, plan.kernel
        self.names = {
            **{array: f"in{i}" for i, array in enumerate(kernel.inputs)},
            **{array: f"out{i}" for i, array in enumerate(kernel.outputs)},
            **{array: f"{array.space}{i}" for i, array in enumerate(kernel.scratch)},
        }
        self.call = "call." if plan.passes_call_by_value else "call->"
        self.names |= {kernel.inputs[i]: f"{self.call}in{i}" for i in plan.packed}

    def lines(self) -> Iterator[str]:
        if count := len(self.plan.addresses):
            buffer = "memory0"
            for i in range(1, count):
                buffer = f"(address) >> {BUFFER_SHIFT} == {i} ? memory{i} : {buffer}"
            offset = f"(address) & {(1 << BUFFER_SHIFT) - 1:#x}l"
            yield f"#define AT(address) (({buffer}) + ({offset}))"
        yield from ("struct Call {", *(f"  {line}" for line in self._members()), "};")
        parameters = ",\n    ".join(self._parameters())
        signature = f"__kernel void {KERNEL_NAME}(\n    {parameters})"
        yield from block(signature, self._function())

    def _members(self) -> Iterator[str]:
        """Each is a multiple of 8 bytes, so that no compiler pads between them."""
        yield f"long {', '.join(CALL_HEADER)};"
        for array in self.plan.buffers.values():
            yield f"long start_{self.names[array]}, stride_{self.names[array]};"
        for position in self.plan.packed:
            array = self.plan.kernel.inputs[position]
            length = round_up(array.nbytes, 8) // array.dtype.itemsize
            yield f"{_stored_type(array)} in{position}[{length}];"

    def _parameters(self) -> Iterator[str]:
        if self.plan.passes_call_by_value:
            yield "const struct Call call"
        else:
            yield "__global const struct Call* restrict call"
        yield "__global int* restrict alarm"
        yield "__global const int* restrict stop"
        yield "__global const uchar* restrict tables"
        yield "__global uchar* restrict scratch"
        for array in self.plan.buffers.values():
            yield f"{self._pointer(array)} restrict all_{self.names[array]}"
        for i in range(len(self.plan.addresses)):
            yield f"__global uchar* memory{i}"

    def _function(self) -> Iterator[str]:
        plan = self.plan
        header = (f"{name} = {self.call}{name}" for name in CALL_HEADER)
        yield f"const long {', '.join(header)};"
        number = "get_global_id(1) * get_global_size(0) + get_global_id(0)"
        yield f"const long worker = {number};"
        yield "if (worker >= (*stop ? 0 : workers)) return;"
        if plan.polls.charges:
            yield f"int fuel = {FUEL};"
        for array, offset in plan.tables.offsets.items():
            yield self._alias(array, f"tables + {offset}")
        if not plan.is_persistent:
            yield "const long item = worker;"
            yield from self._item()
            return
        yield f"__global uchar* const own = scratch + worker * {plan.scratch.total};"
        for array, offset in plan.scratch.offsets.items():
            yield self._alias(array, f"own + {offset}")
        for fold in plan.folds:
            yield from self._start_fold(fold)
        yield "const long first = worker * spacing;"
        yield "const long end = min(first + turns * step, count);"
        turn = "for (long item = first; item < end; item += step)"
        yield from block(turn, self._item())
        for fold in plan.folds:
            if fold.array.size <= _MOST_PRIVATE_TOTALS:
                n = fold.number
                yield from _for_each_element(fold, f"row{n}[i] = totals{n}[i];")

    def _item(self) -> Iterator[str]:
        plan = self.plan
        if plan.is_persistent:
            yield "if (*(volatile __global const int*)stop) return;"
        for array in plan.buffers.values():
            name = self.names[array]
            start = f"all_{name} + {self.call}start_{name}"
            if array.space == "input":
                start += f" + item * {self.call}stride_{name}"
            elif array.space == "output":
                start += f" + item * {array.size}"
            yield self._alias(array, start)
        for array in plan.private:
            yield f"{_stored_type(array)} {self.names[array]}[{array.size}];"
        polls = {
            statement: [
                f"if ((fuel -= {amount}) < 0) {{",
                "  if (*(volatile __global const int*)stop) return;",
                f"  fuel = {FUEL};",
                "}",
            ]
            for statement, amount in plan.polls.charges.items()
        }
        writer = BodyWriter(OPENCL, self.names, polls)
        yield from writer.lines(plan.kernel.body)
        if plan.kernel.alarm:
            yield f"if ({writer.name(plan.kernel.alarm)}) *alarm = 1;"
        for fold in plan.folds:
            total, value = f"totals{fold.number}[i]", f"{self.names[fold.array]}[i]"
            take = f"take_{OPENCL.type(fold.dtype)}({total}, {value}, 0)"
            yield from _for_each_element(fold, f"{total} = {take};")

    def _start_fold(self, fold: Fold) -> Iterator[str]:
        """Few totals stay in registers until the work-item has taken all its items."""
        assert self.plan.reduction
        partial, n = f"Partial_{OPENCL.type(fold.dtype)}", fold.number
        row = f"__global {partial}*"
        yield f"{row} const row{n} = ({row})(own + {fold.offset});"
        if fold.array.size <= _MOST_PRIVATE_TOTALS:
            yield f"{partial} totals{n}[{fold.array.size}];"
        else:
            yield f"{row} const totals{n} = row{n};"
        start = literal(OPENCL, neutral(self.plan.reduction, fold.array.dtype))
        yield from _for_each_element(fold, f"totals{n}[i] = ({partial}){{{start}, 0}};")

    def _pointer(self, array: Array) -> str:
        is_written = array.space in ("output", "private")
        return f"__global {'' if is_written else 'const '}{_stored_type(array)}*"

    def _alias(self, array: Array, address: str) -> str:
        pointer = self._pointer(array)
        is_long = array.space == "output" and array.size > _LONGEST_PACKED_OUTPUT
        qualifier = "UNPACKED " if is_long else ""
        return (
            f"{qualifier}{pointer} const {self.names[array]} = ({pointer})({address});"
        )


def _for_each_element(fold: Fold, statement: str) -> Iterator[str]:
    if fold.array.size <= _MOST_PRIVATE_TOTALS:
        yield "#pragma unroll"
    yield f"for (int i = 0; i < {fold.array.size}; ++i) {statement}"
