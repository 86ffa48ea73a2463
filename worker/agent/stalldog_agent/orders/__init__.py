"""What the watchdog tells a replica, over HTTP or through Redis."""
