//! Takes the place of this folder under `ringtrace run` and in the loom models, which have no `Heap`.

pub mod table {
    pub fn place(_: u64, _: &[crate::collect::frame::Frame]) {}
}

pub mod events {
    use ringtrace_writer::{Event, Sink};

    /// It has no values.
    pub enum HeapEvents {}

    impl HeapEvents {
        pub fn begin_pass(&mut self, _: bool) {
            match *self {}
        }

        pub fn pull(&mut self, _: &mut impl Sink) -> bool {
            match *self {}
        }

        pub fn show(&self, _: &mut dyn FnMut(&Event<'_>)) -> Option<(u64, u64)> {
            match *self {}
        }
    }
}
