"""Honest health for one process, whichever queue library feeds it."""
