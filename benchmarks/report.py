"""Turns records, one per contender and cell, into a Markdown table and a plot."""

import json
import math
from pathlib import Path

from benchmarks.contenders import CONTENDERS, LIBRARIES, SPECIALISTS
from benchmarks.workloads import WORKLOADS

RECORDS = "results.jsonl"

_LEGEND = """\
Times are medians in nanoseconds per item. "batchify" is the default call, which
allocates its result, and all ratios are for that. "Ahead" is the time of the fastest
general library (JAX, PyTorch or NumPy) over it. The floor is the larger of the bytes
that must move over the best measured bandwidth, and the flops that are needed over the
measured peak. "First call" includes tracing and compiling, with an empty disk cache. A
star marks where batchify chose replay.
"""


def read(paths):
    """Cells by (workload, dtype, n). A later record replaces an earlier one."""
    cells = {}
    for path in map(Path, paths):
        for line in (
            (path / RECORDS if path.is_dir() else path).read_text().splitlines()
        ):
            record = json.loads(line)
            key = record["workload"], record["dtype"], record["n"]
            cells.setdefault(key, {})[record["contender"]] = record
    order = list(WORKLOADS)
    return dict(sorted(cells.items(), key=lambda c: (order.index(c[0][0]), c[0][1:])))


def _figure(value):
    """Three significant digits, with no exponent."""
    if value is None or math.isnan(value):
        return ""
    decimals = 2 - math.floor(math.log10(value))
    return f"{round(value, decimals):,.{max(0, decimals)}f}"


def progress_line(record):
    if "error" in record:
        return f"{record['contender']:10} skipped: {record['error']}"
    floor = max(record["memory_ns"], record["compute_ns"])
    return (
        f"{record['contender']:10} {_figure(record['ns']):>9} ns "
        f"{_figure(record['ns'] / floor):>7} x floor, "
        f"first call {record['first_call_s']:.2f} s {record['note']}"
    )


def _nanoseconds(cell, name):
    return cell.get(name, {}).get("ns", math.nan)


def _floors(cell):
    """The floor and the memory floor, as measured beside our own time if possible."""
    record = cell.get("batchify") or next(iter(cell.values()))
    return max(record["memory_ns"], record["compute_ns"]), record["memory_ns"]


def _lead(cell, peers):
    times = [cell[name]["ns"] for name in peers if "ns" in cell.get(name, {})]
    return min(times, default=math.nan) / _nanoseconds(cell, "batchify")


def summary(cells):
    """Our lead over the best peer of any kind, and over the best general library."""
    keys = [key for key in cells if WORKLOADS[key[0]].size is None]
    sizes = sorted({n for _, _, n in keys})
    rows = [["n", *map(str, sizes)], ["---", *["--:"] * len(sizes)]]
    for name, dtype in dict.fromkeys(key[:2] for key in keys):
        rows.append([f"`{name}`, {dtype}"])
        for cell in (cells.get((name, dtype, n), {}) for n in sizes):
            best, general = _lead(cell, LIBRARIES | SPECIALISTS), _lead(cell, LIBRARIES)
            rows[-1].append(
                ""
                if math.isnan(best)
                else f"{best:.1f} ({general:.1f})".removesuffix(" (nan)")
            )
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _row(key, cell, names):
    ours = _nanoseconds(cell, "batchify")
    floor, memory_floor = _floors(cell)

    def time(name):
        record = cell.get(name, {})
        star = "*" if name == "batchify" and record.get("note") == "replay" else ""
        return "failed" if "error" in record else _figure(record.get("ns")) + star

    return [
        *map(str, key[1:]),
        *map(time, names),
        _figure(floor),
        _figure(_lead(cell, LIBRARIES)),
        *(_figure(_nanoseconds(cell, x) / ours) for x in names if x in SPECIALISTS),
        _figure(ours / floor),
        _figure(ours / memory_floor),
        _figure(cell.get("batchify", {}).get("first_call_s")),
    ]


def table(cells):
    records = [record for cell in cells.values() for record in cell.values()]
    hardware = "; ".join(sorted({record["hardware"] for record in records}))
    lines = [f"Measured on: {hardware}.", "", _LEGEND]
    for workload in dict.fromkeys(key[0] for key in cells):
        rows = {key: cell for key, cell in cells.items() if key[0] == workload}
        names = [name for name in CONTENDERS if any(name in c for c in rows.values())]
        header = ["dtype", "n", *(CONTENDERS[name].title for name in names), "Floor"]
        header += ["Ahead"]
        header += [
            f"Ahead of {SPECIALISTS[x].title}" for x in names if x in SPECIALISTS
        ]
        header += ["Over floor", "Over memory floor", "First call (s)"]
        body = [_row(key, cell, names) for key, cell in rows.items()]
        rule = ["---"] + ["--:"] * (len(header) - 1)
        lines += [f"### `{workload}`", ""]
        lines += ["| " + " | ".join(row) + " |" for row in (header, rule, *body)]
        lines.append("")
    for record in records:
        if "error" in record:
            where = "{contender}, {workload}, {dtype}, n={n}".format(**record)
            lines.append(f"- Skipped ({where}): {record['error']}")
    return "\n".join(lines).rstrip() + "\n"


def plot(cells, path):
    """Time over the floor against size, for each workload that has several sizes."""
    from matplotlib.figure import Figure

    keys = [key for key in cells if WORKLOADS[key[0]].size is None]
    workloads, dtypes = (list(dict.fromkeys(key[i] for key in keys)) for i in (0, 1))
    if not keys:
        return
    size = (4.2 * len(workloads) + 1.5, 3.2 * len(dtypes))
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(len(dtypes), len(workloads), squeeze=False, sharey=True)
    curves = {}
    for row, dtype in zip(grid, dtypes, strict=True):
        row[0].set_ylabel("time / floor (lower is better)")
        for axes, workload in zip(row, workloads, strict=True):
            panel = {k[2]: cells[k] for k in keys if k[:2] == (workload, dtype)}
            curves |= _draw_panel(axes, panel)
            axes.set(title=f"{workload}, {dtype}", xlabel="n")
    figure.legend(curves.values(), curves.keys(), loc="outside right center")
    figure.savefig(path, dpi=110)


def _draw_panel(axes, panel):
    curves = {}
    for colour, (name, contender) in enumerate(CONTENDERS.items()):
        points = [
            (n, cell[name]["ns"] / _floors(cell)[0])
            for n, cell in panel.items()
            if "ns" in cell.get(name, {})
        ]
        if points:
            (curves[contender.title.replace("`", "")],) = axes.plot(
                *zip(*points, strict=True),
                marker="o",
                markersize=3,
                color="black" if name == "batchify" else f"C{colour - 1}",
                linewidth=2.5 if name == "batchify" else 1.2,
            )
    axes.axhline(1, color="grey", linestyle=":")
    axes.set_xscale("log", base=2)
    axes.set_yscale("log")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    return curves
