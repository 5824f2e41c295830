//! Envelope headers, topics, policy and vault messages.
