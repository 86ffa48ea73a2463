"""Which alerts are open."""
