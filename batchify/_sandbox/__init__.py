"""A private copy of the user's function and of all that it reaches.

In the copy, NumPy and the builtins are tracing versions. Guards say for how long the
originals still match it, and `effects` decides what becomes of changes to it.
"""
