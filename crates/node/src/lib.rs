//! Site folder, processes and sandbox.
