"""Programs that the benchmarks run as processes or in containers."""
