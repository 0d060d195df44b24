"""Checks and times batchify against its peers. Run `python -m benchmarks --help`."""
