//! A local MQTT endpoint that seals and opens for unmodified clients.
