//! Events to bytes to files. Internal to `ringtrace`.
