"""A private copy of the user's function and of all that it reaches.

In the copy, NumPy and the builtins are tracing versions. Nothing real is patched. The
folder has four parts:

- Making the copy: `sandbox`, then `copying`, which leads to a file for each kind of
  object.
- Keeping a trace current: `guards`, and for what runs uncopied `uncopied`, `queries`
  and `answers`.
- What the function changes: `changes` finds it, `effects` judges it, and `snapshot`
  puts back what was made while tracing.
- Facts about the user's code: `called_code`, which asks `usage` or `bytecode`.
"""
