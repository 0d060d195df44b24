"""Python's ``for`` and ``while``, and comprehensions.

A short loop is unrolled: its steps are traced one by one. A long one is rolled: its
body is traced once, with a traced counter, and becomes a ``loop`` node.
"""
