"""Published functions that people call in a Python loop, one module to a package.

They were chosen before batchify ran on any. With those of `published.py` there are 86.
A case is ``(function, make)``, where ``make(rng)`` gives one item's arguments.
"""
