"""Real servers, processes and containers for the tests and the benchmarks."""
