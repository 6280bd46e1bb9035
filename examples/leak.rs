//! A service whose memory grows, since its sessions are never removed. It dumps when its heap passes 50 MB.
//!
//! ```sh
//! cargo run --release --example leak --features stacks
//! ringtrace report dumps/heap.000001.json
//! ringtrace profile --heap --example leak
//! ```

use std::collections::HashMap;
use std::time::Duration;

use ringtrace::{Heap, Stream, span};

#[global_allocator]
static HEAP: Heap = Heap::new(std::alloc::System);

#[inline(never)]
fn load_catalog() -> Vec<String> {
    (0..100_000).map(|item| format!("{item:80}")).collect()
}

#[inline(never)]
fn open_session(sessions: &mut HashMap<u32, Vec<u8>>, id: u32) {
    sessions.insert(id, vec![1; 20_000]);
}

#[inline(never)]
fn render(catalog: &[String]) -> String {
    catalog[..500].concat()
}

fn main() -> std::io::Result<()> {
    Stream::flight_recorder(Duration::from_secs(1), 16 << 20)
        .dump_when_heap_above(50_000_000, "dumps/heap.json")
        .start()?;
    let catalog = {
        let _span = span("startup");
        load_catalog()
    };
    let (mut sessions, mut sent) = (HashMap::new(), 0);
    for id in 0..4000 {
        let _span = span("request");
        open_session(&mut sessions, id);
        sent += render(&catalog).len();
        std::thread::sleep(Duration::from_micros(300));
    }
    println!("sent {sent} bytes, and holds about {}", HEAP.live_bytes());
    ringtrace::stop_streaming()
}
