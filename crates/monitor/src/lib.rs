//! The monitor: a reader with a store, alarms and the dashboard.

#![forbid(unsafe_code)]
