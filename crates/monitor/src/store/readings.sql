-- The read position: the sequence numbers of each stream that are stored.
CREATE TABLE streams (
    device INTEGER,
    stream BLOB,
    seen BLOB NOT NULL,
    touched INTEGER NOT NULL,
    PRIMARY KEY (device, stream)
) WITHOUT ROWID;
-- One device at one bed, with the first and the last minute of its readings.
CREATE TABLE sources (
    id INTEGER PRIMARY KEY,
    bed TEXT NOT NULL,
    device TEXT NOT NULL,
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    UNIQUE (bed, device)
);
CREATE INDEX sources_by_device ON sources (device);
CREATE TABLE readings (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    received INTEGER NOT NULL,
    sealed BLOB NOT NULL
);
-- These two lead with the time, so that a commit for 1,000 beds changes a few pages and not 1,000.
CREATE TABLE timeline (
    slot INTEGER,
    source INTEGER,
    reading INTEGER,
    PRIMARY KEY (slot, source, reading)
) WITHOUT ROWID;
CREATE TABLE trends (
    minute INTEGER,
    source INTEGER,
    sealed BLOB NOT NULL,
    PRIMARY KEY (minute, source)
) WITHOUT ROWID;
CREATE TABLE attachments (
    reading INTEGER PRIMARY KEY,
    source INTEGER NOT NULL,
    time INTEGER NOT NULL,
    topic TEXT NOT NULL,
    bytes INTEGER NOT NULL,
    media_type TEXT,
    problem TEXT
);
CREATE INDEX attachments_by_source ON attachments (source, time)
