"""`watchdog demo`: real servers, real workers and the real watchdog, on loopback."""
