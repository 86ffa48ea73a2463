# For the words in which a pooler refuses a connection.
need "PgBouncer" 'has pgbouncer' pgbouncer pgbouncer
