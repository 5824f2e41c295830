//! Suites, envelopes, receipts, signatures and key wraps.
