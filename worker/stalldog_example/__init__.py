"""An example app that stores document edits in Postgres, and a producer for it."""
