"""``np.random.Generator`` on traced values: one stream for each item."""
