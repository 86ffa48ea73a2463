"""The watchdog's state, in one SQLite file that the commands and a standby share."""
