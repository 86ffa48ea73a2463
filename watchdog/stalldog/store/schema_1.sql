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

-- "memory" is what the next round needs; "status" is what the commands show; "cases" is what the
-- verdicts rest on, and "limits" the settings that they were judged by.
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
    ref         TEXT, -- The id that alerts carry.
    -- The rest is for a replica's fault.
    began_at    REAL, -- Its first sign, which comes before the alert.
    lasted_s    REAL, -- From then until the replica was well or gone.
    outcome     TEXT,
    would       TEXT, -- In alert-only: JSON of what each mode would have done.
    UNIQUE (opened_at, key)
);
-- The report reads this alone, and none of the bodies.
CREATE INDEX incidents_in_brief
    ON incidents (opened_at, service, kind, replica, resolved_at, began_at, lasted_s, outcome, would);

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

-- A time for which a replica, or with no service a dependency, was in one state.
CREATE TABLE spells (
    id        INTEGER PRIMARY KEY,
    key       TEXT NOT NULL,
    service   TEXT,
    name      TEXT NOT NULL,
    state     TEXT NOT NULL,
    text      TEXT NOT NULL,
    began_at  REAL NOT NULL,
    ended_at  REAL,
    -- "held_back": it looked broken in an outage. "grouped": its fault had no alert of its own.
    mark      TEXT
);
CREATE INDEX spells_by_end ON spells (ended_at);
CREATE INDEX spells_marked ON spells (began_at) WHERE mark IS NOT NULL;

-- Each step of a heal, and each reason for making none.
CREATE TABLE steps (
    at      REAL NOT NULL,
    service TEXT NOT NULL,
    replica TEXT NOT NULL,
    text    TEXT NOT NULL
);
CREATE INDEX steps_by_time ON steps (at);

-- The counters of /metrics. They outlast the process and the retention limit.
CREATE TABLE tallies (
    name    TEXT NOT NULL,
    service TEXT NOT NULL,
    label   TEXT NOT NULL,
    count   INTEGER NOT NULL,
    PRIMARY KEY (name, service, label)
) WITHOUT ROWID;
