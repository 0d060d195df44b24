"""What the commands that print a table share: their options, and the printing."""

import argparse
import tempfile

from batchify import config


def make_parser(docstring, rounds, *, scales=True):
    parser = argparse.ArgumentParser(description=docstring.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=rounds)
    if scales:
        parser.add_argument("--scale", type=float, default=1, help="of the batch sizes")
    return parser


def print_table(columns, rows):
    """As Markdown. Each row is its name, and then a cell for each of `columns`.

    Give the rows lazily. Each is then shown once it is measured, and with an empty
    cache of kernels, so that a first call includes compiling.
    """
    print(f"| | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    usual = config.cache_dir
    with tempfile.TemporaryDirectory() as config.cache_dir:
        for row in rows:
            print(f"| {' | '.join(row)} |", flush=True)
    config.cache_dir = usual
