"""The decision core. It does no I/O and reads no clock. Start at `round.decide`."""
