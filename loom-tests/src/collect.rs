//! The reading side.

#[path = "../../src/collect/collector.rs"]
pub(crate) mod collector;
#[path = "../../src/collect/context.rs"]
pub(crate) mod context;
#[path = "../../src/collect/cross_thread.rs"]
mod cross_thread;
#[path = "../../src/collect/damage.rs"]
mod damage;
#[path = "../../src/collect/decoder.rs"]
pub(crate) mod decoder;
#[path = "../../src/collect/frame.rs"]
pub(crate) mod frame;
#[path = "../../src/collect/pairs.rs"]
pub(crate) mod pairs;
#[path = "../../src/collect/raw.rs"]
pub(crate) mod raw;
#[path = "../../src/collect/reader.rs"]
pub(crate) mod reader;
#[path = "../../src/collect/snapshot.rs"]
pub(crate) mod snapshot;
#[path = "../../src/collect/track_state.rs"]
pub(crate) mod track_state;

pub(crate) mod live {
    use super::collector::Collector;
    use super::context::Context;
    use crate::clock::{self, Segment};
    use crate::record::local::registry;
    use crate::record::slot::Address;
    use crate::sync::{Mutex, lock};

    /// The name of every event.
    pub(crate) static NAME: &str = "event";

    loom::lazy_static! {
        static ref COLLECTOR: Mutex<Collector<Model>> = Mutex::new(Collector::new(registry(), Model));
    }

    pub(crate) type Live = loom::sync::MutexGuard<'static, Collector<Model>>;

    pub(crate) fn collector() -> Live {
        lock(&COLLECTOR)
    }

    pub(crate) struct Model;

    impl Context for Model {
        fn text(&self, address: Address) -> &'static str {
            if address.len == 0 {
                return "";
            }
            assert_eq!(address, Address::of(NAME), "a record points to no text");
            NAME
        }

        fn segment_at(&self, _ticks: u64) -> Segment {
            Segment::EMPTY
        }

        fn now(&self) -> u64 {
            clock::clock_nanos()
        }

        fn pid(&self) -> u32 {
            1
        }

        fn malformed(&self) {
            panic!("a ring held a malformed record");
        }
    }
}
