//! The program that wrote the files beside it, built as an example of commit 96f1bcb. `expected/` has what
//! the command of that commit made of them. Its argument is the path of the trace: with `killed` in it, the
//! program has a black box and kills itself.

use std::path::Path;
use std::time::Duration;

use ringtrace::{FutureExt, Stream, build_event, record_trace, span, trace_event};
use serde_json::json;

fn every_kind(round: &str) {
    let kinds = span!(
        "kinds",
        cat = "io.disk",
        int = -1,
        max = u64::MAX,
        wide = i128::MIN,
        float = 0.5,
        nan = f64::NAN,
        flag = true,
        short = "é\"\n\\",
        long = "a text that is longer than one record of the ring can hold",
        path = Path::new("a/b.txt"),
        shown = %round,
        debug = ?Some(1),
    );
    drop(span!(format!("named {round}")));
    ringtrace::instant("bare");
    ringtrace::instant!("instant", cat = "net", bytes = 7_u8);
    kinds.arg("late", 2);
    drop(kinds);
    ringtrace::counter("counter", 3);
    ringtrace::gauge("gauge", -0.25);

    let task = ringtrace::async_span("task");
    let arrow = {
        let _send = span("send");
        ringtrace::flow("job")
    };
    let worker = std::thread::Builder::new().name(format!("worker {round}"));
    let work = move || {
        let _receive = span("receive");
        arrow.finish();
        drop(task);
    };
    worker.spawn(work).unwrap().join().unwrap();
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    let _ = std::pin::pin!(async {}.traced("future")).poll(&mut context);

    // It is larger than the ring, so it is dropped.
    ringtrace::instant!("too large", text = "x".repeat(10_000));

    trace_event!("raw bare");
    trace_event!("raw nested", cat = "auth", s = "p", args = {
        "user": { "name": "é\"\\", "roles": ["admin", null, [1, -2.5, true]] },
        "empty": {}, "none": [], "max": u64::MAX, "tiny": 1e-300, "infinite": f64::INFINITY
    });
    trace_event!(format!("raw {round}"), cat = round.to_owned(), metadata = { "by": ["test"] });
    trace_event!("block", cat = "db", args = { "query": { "ids": [1, 2] } }, {
        trace_event!("bare block", {});
    });
    let foreign = |name: &'static str, ph: &'static str| build_event(name).ph(ph).pid(7).tid(900);
    let at = ringtrace::clock_nanos() as f64 / 1000.0;
    let pass = foreign("gpu pass", "X")
        .cat("gpu")
        .ts(at)
        .dur(2.5)
        .cname("good");
    record_trace(pass.extra(json!({ "tts": 4, "own": { "key": [1] } })));
    record_trace(foreign("upload", "b").ts(at).id("0x2a").scope("queue"));
    record_trace(
        foreign("upload", "e")
            .ts(at + 1.0)
            .id("0x2a")
            .scope("queue"),
    );
    record_trace(foreign("link", "s").ts(at + 0.5).id(5));
    record_trace(foreign("link", "f").ts(at + 1.5).id(5).bp("e"));
    record_trace(foreign("thread_name", "M").args(json!({ "name": "gpu" })));
    record_trace(
        build_event("heap")
            .ph("C")
            .args(json!({ "used": 10, "free": 2.5 })),
    );
}

fn main() -> std::io::Result<()> {
    let path = std::env::args().nth(1).unwrap();
    let killed = path.contains("killed");
    let stream = Stream::builder(path).capacity(256).black_box(killed);
    stream.flush_interval(Duration::MAX).start()?;
    every_kind("first");
    let _open = span!("open", cat = "c", number = 1);
    let _stuck = ringtrace::async_span("stuck");
    trace_event!("open early", cat = "db", args = { "in": ["the checkpoint"] }, extra = { "own": 1 }, {
        ringtrace::flush_trace()?;
        if !killed {
            return ringtrace::stop_streaming().map(drop);
        }
        every_kind("second");
        trace_event!("open late", cat = "db", args = { "in": ["the ring"] }, extra = { "own": 2 }, {
            // SAFETY: `raise` has no preconditions.
            unsafe { libc::raise(libc::SIGKILL) };
        });
    });
    Ok(())
}
