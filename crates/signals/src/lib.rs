//! Readings, WFDB records, vitals CSV and simulated patients.
