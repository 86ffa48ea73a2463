-- Times are seconds on the store's clock. Columns named "body" hold JSON.

CREATE TABLE clock (
    kernel_boot_id TEXT NOT NULL,
    offset_s       REAL NOT NULL
);

CREATE TABLE lease (
    holder TEXT,
    beat   INTEGER NOT NULL
);
INSERT INTO lease VALUES (NULL, 0);

-- "memory" is what the next round needs; "status" is what the commands show.
CREATE TABLE snapshots (
    name TEXT PRIMARY KEY,
    at   REAL NOT NULL,
    body BLOB NOT NULL
);

CREATE TABLE policy_changes (
    id      INTEGER PRIMARY KEY,
    verb    TEXT NOT NULL,
    service TEXT,
    replica TEXT,
    mode    TEXT,
    at      REAL NOT NULL,
    until   REAL,
    who     TEXT NOT NULL,
    why     TEXT NOT NULL
);

CREATE TABLE services (
    name TEXT PRIMARY KEY
);

CREATE TABLE incidents (
    id          INTEGER PRIMARY KEY,
    key         TEXT NOT NULL,
    kind        TEXT NOT NULL,
    service     TEXT,
    replica     TEXT,
    opened_at   REAL NOT NULL,
    resolved_at REAL,
    ending      TEXT,
    body        BLOB NOT NULL,
    UNIQUE (opened_at, key)
);

CREATE TABLE heals (
    id         INTEGER PRIMARY KEY,
    key        TEXT NOT NULL,
    service    TEXT NOT NULL,
    replica    TEXT NOT NULL,
    method     TEXT NOT NULL,
    started_at REAL NOT NULL,
    ended_at   REAL,
    outcome    TEXT,
    body       BLOB NOT NULL,
    health     BLOB,
    logs       TEXT,
    UNIQUE (started_at, service, replica)
);

CREATE TABLE outbox (
    id       INTEGER PRIMARY KEY,
    alert_id TEXT NOT NULL,
    receiver TEXT NOT NULL,
    body     BLOB NOT NULL,
    UNIQUE (alert_id, receiver)
);
