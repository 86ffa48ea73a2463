"""The supervisor: observe, decide, act."""
