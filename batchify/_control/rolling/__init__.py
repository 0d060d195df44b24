"""Python's ``for`` and ``while``, and comprehensions.

A short loop is unrolled: its steps are traced one by one. A long one is rolled: its
body is traced once, with a traced counter, and becomes a ``loop`` node. From the top:

    statement    chooses between the two, and unrolls
    roller       emits the node
    body         traces a step, again and again until its state has settled
    state        finds what a step changes; `forms` and `widening` give that a type
    filling      keeps the lists that a step appends to as arrays, with `lists`
"""
