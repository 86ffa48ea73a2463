"""Other names for the adapters in `stalldog_agent`."""
