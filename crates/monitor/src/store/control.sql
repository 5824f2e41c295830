-- A column called `sealed` is encrypted under the store's key, and bound to its row.
CREATE TABLE meta (name TEXT PRIMARY KEY, sealed BLOB NOT NULL);
CREATE TABLE users (
    name TEXT PRIMARY KEY COLLATE NOCASE,
    role TEXT NOT NULL,
    wards TEXT NOT NULL,
    disabled INTEGER NOT NULL DEFAULT 0,
    oidc TEXT UNIQUE,
    password TEXT,
    -- Tokens, invitations and sessions are kept as SHA-256 hashes.
    token BLOB UNIQUE,
    invitation BLOB UNIQUE,
    invited_until INTEGER,
    last_sign_in INTEGER
);
CREATE TABLE sessions (
    hash BLOB PRIMARY KEY,
    user TEXT NOT NULL,
    started INTEGER NOT NULL,
    touched INTEGER NOT NULL,
    emergency TEXT,
    emergency_until INTEGER
);
CREATE TABLE audit (
    number INTEGER PRIMARY KEY,
    sealed BLOB NOT NULL,
    hash BLOB NOT NULL,
    signature BLOB NOT NULL
);
CREATE TABLE patients (id INTEGER PRIMARY KEY, ward TEXT NOT NULL, sealed BLOB NOT NULL);
CREATE TABLE assignments (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    patient INTEGER NOT NULL,
    device TEXT NOT NULL,
    since INTEGER NOT NULL,
    until INTEGER
);
CREATE INDEX assignments_by_device ON assignments (device);
CREATE INDEX assignments_by_patient ON assignments (patient);
CREATE TABLE limits (place TEXT PRIMARY KEY, sealed BLOB NOT NULL);
CREATE TABLE expected (bed TEXT PRIMARY KEY);
CREATE TABLE alarms (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    bed TEXT,
    raised INTEGER NOT NULL,
    ended INTEGER,
    sealed BLOB NOT NULL
);
CREATE INDEX alarms_by_bed ON alarms (bed);
CREATE INDEX alarms_by_end ON alarms (ended);
CREATE TABLE security (
    id INTEGER PRIMARY KEY,
    gateway TEXT NOT NULL,
    time INTEGER NOT NULL,
    wards TEXT NOT NULL,
    event TEXT NOT NULL,
    UNIQUE (time, gateway)
)
