//! The live heap in a trace. `docs/format.md` has the events.

/// The name of the counter of the program's live bytes.
pub const LIVE_BYTES: &str = "live heap bytes";
/// The name of the metadata event that lists the owners of the live heap at its `ts`.
pub const SNAPSHOT: &str = "ringtrace.heap";

/// The key of that list.
pub const OWNERS: &str = "owners";
/// The key of the longest period so far: the mean number of bytes between two samples.
pub const PERIOD: &str = "period";
/// The key of the number of samples that there have ever been.
pub const SAMPLES: &str = "samples";
/// The key of the bytes that the library holds, which are no owner's.
pub const OWN_BYTES: &str = "ringtrace_bytes";

/// An owner's key for the estimate of its bytes.
pub const BYTES: &str = "bytes";
/// Its key for the standard deviation of that estimate, in parts: each is an age, and the deviation of the samples which have had at
/// least so many later ones and under twice as many. By those, a comparison knows what two snapshots share.
pub const DEVIATIONS: &str = "deviations";
/// Its key for the spans that it allocated in, a line each and innermost first. It has none if they are not known.
pub const SPANS: &str = "spans";
/// In place of the stack or the spans of the smallest owners, which are merged.
pub const OTHERS: &str = "[other owners]";
