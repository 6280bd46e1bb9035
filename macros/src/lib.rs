//! The `#[instrument]` attribute of `ringtrace`. Use it through that crate.
