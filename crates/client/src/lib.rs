//! Devices that seal readings and readers that open them.
