"""Reads where a process's code stands, and what it waits on: on request, or when a job fails."""
