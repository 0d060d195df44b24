"""Check each contender against the plain loop, time it, write a table and a plot."""

import argparse
import gc
import itertools
import json
import math
import tempfile
import time
from pathlib import Path

import batchify
from benchmarks import report
from benchmarks.cell import Cell, NotApplicableError
from benchmarks.contenders import CONTENDERS
from benchmarks.devices import DEVICES
from benchmarks.workloads import WORKLOADS


def parse(argv):
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    dtypes = ["float32", "float64"]
    add("--device", choices=DEVICES, default="cpu")
    add("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    add("--sizes", nargs="+", type=int, default=[2, 4, 8, 16, 32, 64], metavar="N")
    add("--dtypes", nargs="+", choices=dtypes, default=dtypes)
    add("--peers", nargs="*", choices=CONTENDERS, help="what to time beside batchify")
    add("--no-batchify", action="store_true", help="time the peers alone")
    add("--out", type=Path, default=Path("build/benchmarks"), help="output folder")
    add("--megabytes", type=float, help="traffic per cell (CPU 256, GPU 1000)")
    add("--seconds", type=float, help="time spent on repeats (CPU 0.4, GPU 0.1)")
    add("--time-limit", type=float, default=math.inf, help="start nothing after this")
    add("--append", action="store_true", help="keep the folder's earlier results")
    add("--merge", nargs="+", metavar="FOLDER", help="only report these earlier runs")
    return parser.parse_args(argv)


def describe(error):
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:200]}"


def measure(contender, cell, budget):
    if contender.eager or contender is CONTENDERS["replay"]:
        cell = cell.shortened()
    entry = contender.prepare(cell)
    started = time.perf_counter()
    result = entry.call()
    entry.wait(result)
    cell.device.synchronize()
    first_call = time.perf_counter() - started
    cell.check(entry.arrays(result))
    del result
    if cell.device.name == "cpu":
        cell.device.settle()  # The plain loop of that check leaves BLAS spinning.
    if contender.eager and cell.device.name == "cpu" and first_call > 5 * budget:
        seconds = first_call
    else:
        seconds = cell.device.median_seconds(entry, budget)
    items = entry.items or cell.count
    return {
        "items": items,
        "ns": 1e9 * seconds / items,
        "first_call_s": first_call,
        "note": entry.note(),
    }


def run_cell(cell, names, traffic, budget, deadline):
    """Yield a record for each contender. One that fails is recorded and passed over."""
    device = cell.device
    facts = {
        "workload": cell.name,
        "dtype": cell.dtype,
        "n": cell.n,
        "hardware": device.describe(),
        "compute_ns": 1e9 * cell.workload.flops(cell.n) / device.peak_flops(cell.dtype),
    }
    device.settle()
    facts["memory_ns"] = 1e9 * cell.item_bytes / device.bandwidth(traffic)
    for name in names:
        if time.monotonic() > deadline:
            return
        device.settle()
        try:
            outcome = measure(CONTENDERS[name], cell, budget)
        except NotApplicableError:
            continue
        except Exception as error:
            outcome = {"error": describe(error)}
        yield {"contender": name, **facts, **outcome}


def run(options, records):
    deadline = time.monotonic() + options.time_limit
    device = DEVICES[options.device]()
    traffic = int(1e6 * (options.megabytes or device.default_megabytes))
    budget = options.seconds or device.default_budget
    peers = options.peers
    if peers is None:
        peers = [name for name, c in CONTENDERS.items() if device.name in c.default_on]
    names = [] if options.no_batchify else ["batchify"]
    names += [name for name in peers if name != "batchify"]
    for dtype, workload in itertools.product(options.dtypes, options.workloads):
        size = WORKLOADS[workload].size
        for n in [size] if size else options.sizes:
            if time.monotonic() > deadline:
                print("Stopped at the time limit.")
                return
            label = f"{workload} {dtype} n={n}"
            gc.collect()
            try:
                cell = Cell(workload, n, dtype, device, traffic)
                for record in run_cell(cell, names, traffic, budget, deadline):
                    print(json.dumps(record), file=records, flush=True)
                    print(f"{label:24}", report.progress_line(record), flush=True)
                del cell
            except Exception as error:
                print(f"{label:24} skipped: {describe(error)}", flush=True)


def main(argv=None):
    options = parse(argv)
    options.out.mkdir(parents=True, exist_ok=True)
    if not options.merge:
        with (
            tempfile.TemporaryDirectory() as empty_cache,
            (options.out / report.RECORDS).open("a" if options.append else "w") as file,
        ):
            batchify.config.cache_dir = empty_cache
            run(options, file)
    cells = report.read(options.merge or [options.out])
    (options.out / "table.md").write_text(report.table(cells))
    (options.out / "summary.md").write_text(report.summary(cells))
    try:
        report.plot(cells, options.out / "plot.png")
    except ImportError as error:
        print(f"No plot: {describe(error)}")
    print(f"The results are in {options.out}.")


if __name__ == "__main__":
    main()
