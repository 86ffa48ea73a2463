"""Runs an app's tasks as BullMQ jobs."""
