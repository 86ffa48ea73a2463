"""Which heal may start, and how one proceeds."""
