"""The decision core. It does no I/O and reads no clock: `round.decide` is a pure function.

facts      what was observed            tracks     what is remembered of each replica
outages    which dependencies hold      diagnose   the verdict rules, in the docs' order
policy     which mode is in force       govern     which heal may start
heals      how a heal proceeds          incidents  which alerts are open
"""
