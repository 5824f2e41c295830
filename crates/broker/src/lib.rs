//! MQTT state, routing, the durable log and the bridge.
