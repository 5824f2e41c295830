//! Resealing, key custody and the site authority.
