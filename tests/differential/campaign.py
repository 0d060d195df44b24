"""Runs many random programs against the plain loop, and shrinks those that fail.

Each verdict is a line of ``verdicts.jsonl`` in the log folder. The same command
therefore resumes where it stopped, and a larger count adds to what has run.
"""

import argparse
import collections
import gc
import json
import os
import signal
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from batchify import config
from tests.differential.kinds import KINDS, Verdict, judge, shrink
from tests.support import ENGINES

PROGRAMS_PER_PROCESS = 300
MOST_CPU_SECONDS = 60  # For one program. It then counts as a crash.
OUTCOMES = "agrees", "unstable", "refused", "wrong"
BY_NAME = {engine.name: engine for engine in ENGINES}


def _judge_in_worker(kind, recipe, names):
    signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS)  # Its signal ends a process.
    gc.set_threshold(100_000)  # Tracing makes many objects, and few are garbage.
    with tempfile.TemporaryDirectory() as config.cache_dir:
        start = time.process_time()
        verdicts = judge(kind, recipe, [BY_NAME[name] for name in names])
    return verdicts, time.process_time() - start


class Worker:
    """Judges in another process, so that a crash is one more failure."""

    def __init__(self):
        self.start()

    def start(self):
        self.pool = ProcessPoolExecutor(1, max_tasks_per_child=PROGRAMS_PER_PROCESS)

    def judge(self, kind, recipe, names):
        """The verdicts, and their CPU seconds without those of a C++ compiler."""
        try:
            return self.pool.submit(_judge_in_worker, kind, recipe, names).result()
        except BrokenProcessPool:
            self.start()
        if len(names) > 1:
            return [self.judge(kind, recipe, [name])[0][0] for name in names], 0
        return [Verdict("wrong", cause="crash", report="It crashed or hung.")], 0

    def explain(self, kind, recipe, name, verdict):
        """The failure of the smallest program that has the same cause."""

        def still_fails(smaller):
            nonlocal verdict
            try:
                (found,), _ = self.judge(kind, smaller, [name])
            except Exception:  # The plain loop cannot run what is left.
                return False
            verdict = found if found.cause == verdict.cause else verdict
            return verdict is found

        if verdict.outcome == "wrong":
            tries = 20 if verdict.cause == "crash" else 300
            recipe = shrink(recipe, still_fails, tries)
        return f"{recipe}\n\n{verdict.report}"


def programs(kinds, count, first_seed):
    """Pairs of a kind and a seed. Every stretch of them has the kinds in proportion."""
    taken = dict.fromkeys(kinds, 0)
    for _ in range(count):
        kind = min(kinds, key=lambda name: taken[name] / KINDS[name].share)
        yield kind, first_seed + taken[kind]
        taken[kind] += 1


def read(log):
    lines = log.read_text().splitlines() if log.exists() else []
    return {(r["kind"], r["seed"], r["engine"]): r for r in map(json.loads, lines)}


def run(wanted, engines, log):
    done, worker = read(log), Worker()
    for kind, seed in wanted:
        if not (names := [name for name in engines if (kind, seed, name) not in done]):
            continue
        recipe, causes = KINDS[kind].draw(seed), set()
        verdicts, seconds = worker.judge(kind, recipe, names)
        for name, verdict in zip(names, verdicts, strict=True):
            if verdict.cause and verdict.cause not in causes:
                causes.add(verdict.cause)
                path = log.with_name(f"{verdict.outcome}-{kind}-{seed}-{name}.txt")
                path.write_text(worker.explain(kind, recipe, name, verdict), "utf-8")
                print(path, flush=True)
            row = {"kind": kind, "seed": seed, "engine": name, **verdict._asdict()}
            row["seconds"] = round(seconds / len(names), 3)
            del row["report"]
            with log.open("a") as file:
                print(json.dumps(row), file=file)


def print_tally(rows):
    table = collections.defaultdict(collections.Counter)
    for row in rows:
        counts = {name: row[name] for name in ("compared", "values", "seconds")}
        for kind in row["kind"], "total":
            table[row["engine"], kind].update({"run": 1, row["outcome"]: 1, **counts})
    columns = "run", *OUTCOMES, "values", "compared", "seconds"
    print(f"{'':28}", *(f"{name:>8}" for name in columns))
    for (engine, kind), counts in sorted(table.items()):
        print(f"{engine:11}{kind:17}", *(f"{counts[name]:8.0f}" for name in columns))


def main():
    parser = argparse.ArgumentParser("python -m tests.differential", None, __doc__)
    parser.add_argument("count", type=int, help="how many programs; 0 for the tally")
    parser.add_argument("--log", type=Path, default=Path("build/random-programs"))
    parser.add_argument("--seed", type=int, default=0, help="the first of each kind")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument(
        "--engines", nargs="+", choices=BY_NAME, default=["replay", "fused"]
    )
    options = parser.parse_args()
    options.log.mkdir(parents=True, exist_ok=True)
    log = options.log / "verdicts.jsonl"
    with tempfile.TemporaryDirectory() as folder:  # Keeps OpenCL's caches clean.
        os.environ.update(POCL_CACHE_DIR=folder, PYOPENCL_NO_CACHE="1")
        run(programs(options.kinds, options.count, options.seed), options.engines, log)
    rows = read(log).values()
    print_tally(rows)
    sys.exit(any(row["outcome"] == "wrong" for row in rows))
