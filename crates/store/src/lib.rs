//! A checksummed, segmented log on a real or simulated disk.
