//! The field numbers and constants in use, by message, from Perfetto's `perfetto_trace.proto`.

/// `Trace.packet`.
pub const PACKET: u32 = 1;

/// `TracePacket`.
pub mod packet {
    pub const CLOCK_SNAPSHOT: u32 = 6;
    pub const TIMESTAMP: u32 = 8;
    pub const SEQUENCE: u32 = 10;
    pub const EVENT: u32 = 11;
    pub const INTERNED: u32 = 12;
    pub const FLAGS: u32 = 13;
    pub const CLEARS_STATE: u32 = 41;
    pub const FOLLOWS_LOSS: u32 = 42;
    pub const PROCESS: u32 = 43;
    pub const THREAD: u32 = 44;
    pub const DEFLATED: u32 = 50;
    pub const CLOCK: u32 = 58;
    pub const DEFAULTS: u32 = 59;
    pub const TRACK: u32 = 60;
    pub const ZSTD: u32 = 133;

    pub const STATE_CLEARED: u64 = 1;
    pub const NEEDS_STATE: u64 = 2;
}

/// Our own fields of `TracePacket`, far from Perfetto's.
pub mod private {
    /// In the first packet: [`SIGNATURE`].
    pub const FORMAT: u32 = 2040;
    /// The whole JSON event that the packet stands for; empty if another packet has it. In a
    /// `DebugAnnotation`, the value as JSON.
    pub const JSON: u32 = 2041;
    /// The event's further keys as JSON, each after a comma. With it, no key is implied.
    pub const REST: u32 = 2042;
    /// Beside a thread's track: its `pid` and `tid` as JSON, where Perfetto has stand-ins.
    pub const IDS: u32 = 2043;

    pub const SIGNATURE: &[u8] = b"ringtrace 2";
    pub const SIGNATURE_1: &[u8] = b"ringtrace 1";
}

/// `TracePacketDefaults`, which also has [`packet::CLOCK`], and `TrackEventDefaults`.
pub mod defaults {
    pub const EVENT: u32 = 11;
    pub const TRACK: u32 = 11;
}

/// `ClockSnapshot` and its `Clock`.
pub mod clock {
    pub const CLOCKS: u32 = 1;
    pub const PRIMARY: u32 = 2;

    pub const ID: u32 = 1;
    pub const TIMESTAMP: u32 = 2;
    pub const IS_INCREMENTAL: u32 = 3;
    pub const UNIT: u32 = 4;

    pub const REALTIME: u64 = 1;
    /// What Perfetto takes a time for if nothing says otherwise.
    pub const BOOTTIME: u64 = 6;
    /// The first of the clocks that belong to one sequence, and their number.
    pub const FIRST_OWN: u64 = 64;
    pub const OWN: usize = 64;
    /// The last of them has whole times, not distances; but not in version 1.
    pub const ABSOLUTE: u64 = FIRST_OWN + OWN as u64 - 1;
}

/// `TrackDescriptor`.
pub mod track {
    pub const UUID: u32 = 1;
    pub const NAME: u32 = 2;
    pub const PROCESS: u32 = 3;
    pub const THREAD: u32 = 4;
    pub const PARENT: u32 = 5;
    pub const COUNTER: u32 = 8;
    pub const STATIC_NAME: u32 = 10;
}

/// `CounterDescriptor`.
pub mod counter {
    pub const BUILT_IN: u32 = 1;
    pub const UNIT: u32 = 4;
    pub const IS_INCREMENTAL: u32 = 5;
}

/// `ProcessDescriptor` and `ThreadDescriptor`.
pub mod owner {
    pub const PID: u32 = 1;
    pub const TID: u32 = 2;
    pub const THREAD_NAME: u32 = 5;
    pub const PROCESS_NAME: u32 = 6;
    /// Of a thread: what the first of the deprecated steps in microseconds counts from.
    pub const FIRST_MICROS: u32 = 6;
}

/// `InternedData`, and its entries.
pub mod interned {
    pub const CATEGORIES: u32 = 1;
    pub const NAMES: u32 = 2;
    pub const KEYS: u32 = 3;
    pub const STRINGS: u32 = 29;

    pub const ID: u32 = 1;
    pub const TEXT: u32 = 2;
}

/// `TrackEvent`.
pub mod event {
    pub const CATEGORY_ID: u32 = 3;
    pub const ARGUMENT: u32 = 4;
    pub const LEGACY: u32 = 6;
    pub const TYPE: u32 = 9;
    pub const NAME_ID: u32 = 10;
    pub const TRACK: u32 = 11;
    pub const CATEGORY: u32 = 22;
    pub const NAME: u32 = 23;
    pub const INTEGER: u32 = 30;
    pub const DOUBLE: u32 = 44;
    /// Samples of other counters, and their tracks, which `TrackEventDefaults` can give too.
    pub const EXTRA_INTEGERS: u32 = 12;
    pub const EXTRA_INTEGER_TRACKS: u32 = 31;
    pub const EXTRA_DOUBLE_TRACKS: u32 = 45;
    pub const EXTRA_DOUBLES: u32 = 46;
    pub const FLOWS: u32 = 47;
    pub const ENDING_FLOWS: u32 = 48;
    /// Deprecated.
    pub const MICROS: u32 = 16;
    pub const MICROS_STEP: u32 = 1;
    pub const OLD_FLOWS: u32 = 36;
    pub const OLD_ENDING_FLOWS: u32 = 42;

    pub const BEGIN: u64 = 1;
    pub const END: u64 = 2;
    pub const INSTANT: u64 = 3;
    pub const COUNTER: u64 = 4;
}

/// `TrackEvent.LegacyEvent`: the phases and ids of the JSON format.
pub mod legacy {
    pub const NAME_ID: u32 = 1;
    pub const PHASE: u32 = 2;
    pub const MICROS: u32 = 3;
    pub const ID: u32 = 6;
    pub const BIND_ID: u32 = 8;
    pub const LOCAL_ID: u32 = 10;
    pub const GLOBAL_ID: u32 = 11;
    pub const BIND_TO_ENCLOSING: u32 = 12;
    pub const FLOW_DIRECTION: u32 = 13;
    pub const INSTANT_SCOPE: u32 = 14;
    pub const PID: u32 = 18;
    pub const TID: u32 = 19;

    pub const FLOW_IN: u64 = 1;
    pub const FLOW_OUT: u64 = 2;
    pub const SCOPE_GLOBAL: u64 = 1;
    pub const SCOPE_PROCESS: u64 = 2;
    pub const SCOPE_THREAD: u64 = 3;
}

/// `DebugAnnotation`.
pub mod argument {
    pub const KEY_ID: u32 = 1;
    pub const BOOL: u32 = 2;
    pub const UNSIGNED: u32 = 3;
    pub const INTEGER: u32 = 4;
    pub const DOUBLE: u32 = 5;
    pub const STRING: u32 = 6;
    pub const POINTER: u32 = 7;
    pub const NESTED: u32 = 8;
    pub const JSON: u32 = 9;
    pub const KEY: u32 = 10;
    pub const MEMBER: u32 = 11;
    pub const ELEMENT: u32 = 12;
    pub const MESSAGE: u32 = 14;
    pub const STRING_ID: u32 = 17;
}

/// `DebugAnnotation.NestedValue`.
pub mod nested {
    pub const TYPE: u32 = 1;
    pub const KEY: u32 = 2;
    pub const MEMBER: u32 = 3;
    pub const ELEMENT: u32 = 4;
    pub const INTEGER: u32 = 5;
    pub const DOUBLE: u32 = 6;
    pub const BOOL: u32 = 7;
    pub const STRING: u32 = 8;

    pub const MAP: u64 = 1;
    pub const LIST: u64 = 2;
}

/// What Perfetto appends to the name of a JSON counter whose one series is `value`.
pub const VALUE_SUFFIX: &str = " value";
