"""Redis and Postgres, through whichever client libraries the app has."""
