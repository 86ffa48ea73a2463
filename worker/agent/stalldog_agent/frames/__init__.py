"""Reads where a process's code stands, and what it waits on. It runs only on request."""
