"""Asks the replicas, the dependencies and the runtimes. Nothing here decides anything."""
