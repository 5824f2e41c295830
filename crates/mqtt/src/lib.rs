//! MQTT packets and the TLS link that carries them.
