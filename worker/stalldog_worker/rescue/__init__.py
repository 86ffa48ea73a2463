"""Keeps the jobs of a live process its own, and hands back those of one that leaves."""
