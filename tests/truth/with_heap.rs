//! The cases of `holders.rs` in a program that has a `ringtrace::Heap`, and whose recording the environment sets up.
//!
//! `with_heap CASE...` runs each in a span of its name. At the case `wait` it says `ready`, and waits for a line of input.

#[cfg(target_os = "linux")]
mod holders;

#[global_allocator]
static HEAP: ringtrace::Heap = ringtrace::Heap::new(std::alloc::System);

/// Before `Heap` has its own handlers, as a C library would.
#[cfg(target_os = "linux")]
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = holders::lock_at_forks;

fn main() {
    ringtrace::init_from_env();
    for case in std::env::args().skip(1) {
        let _span = ringtrace::span!(&case);
        match &*case {
            "wait" => {
                println!("ready");
                std::io::stdin().read_line(&mut String::new()).unwrap();
            }
            // A flight recorder keeps them, in memory of its own.
            "spans" => (0..400_000).for_each(|_| drop(ringtrace::span("brief"))),
            #[cfg(target_os = "linux")]
            _ => holders::run(&case, || {
                ringtrace::Stream::builder("child.json").start().unwrap();
                ringtrace::stop_streaming().unwrap();
            }),
            #[cfg(not(target_os = "linux"))]
            _ => {}
        }
    }
}
