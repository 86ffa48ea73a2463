"""What the watchdog serves over HTTP. No request changes anything."""
