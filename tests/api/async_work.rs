//! Futures, async spans and arrows, without `tracing`.

use std::future::{Future, pending, poll_fn};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use crate::common::{FILE, flush, isolated, nanos, perfetto, stop};
use ringtrace::{FutureExt, Stream, WhenFull, async_span, flow, span};
use serde_json::json;

/// The async spans and arrows that can be under way at once.
const TICKETS: u64 = 262_144;

fn start(capacity: usize) -> Stream {
    ringtrace::stream_trace(FILE, capacity, Duration::MAX).unwrap()
}

fn poll<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

fn elsewhere<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}

async fn yield_once() {
    let mut yielded = false;
    poll_fn(|_| match std::mem::replace(&mut yielded, true) {
        true => Poll::Ready(()),
        false => Poll::Pending,
    })
    .await
}

async fn two_polls() -> u32 {
    std::thread::sleep(Duration::from_millis(3));
    yield_once().await;
    std::thread::sleep(Duration::from_millis(3));
    7
}

fn assert_one_task(future: impl Future<Output = u32> + Send, name: &str) {
    start(64);
    ringtrace::profile::start();
    let mut future = pin!(future);
    let began = Instant::now();
    assert!(poll(future.as_mut()).is_pending());
    assert_eq!(
        flush().outline(),
        ["X", "b"].map(|ph| format!("{ph} {name}"))
    );
    let pause = Instant::now();
    std::thread::sleep(Duration::from_millis(60));
    let idle = pause.elapsed();
    assert_eq!(elsewhere(|| poll(future.as_mut())), Poll::Ready(7));

    let trace = stop();
    assert_eq!(
        trace.outline(),
        ["X", "X", "b", "e"].map(|ph| format!("{ph} {name}"))
    );
    let [first, second, begin, end] = trace.events()[..] else {
        unreachable!()
    };
    assert_ne!(first["tid"], second["tid"]);
    assert!(nanos(&begin["ts"]) < nanos(&first["ts"]));
    assert!(nanos(&second["ts"]) + nanos(&second["dur"]) < nanos(&end["ts"]));

    let profile = ringtrace::profile::snapshot();
    let [row] = profile.rows() else {
        panic!("{profile:?}")
    };
    assert_eq!((&*row.name, row.calls), (name, 1));
    let possible = Duration::from_millis(5)..began.elapsed() - idle / 2;
    assert!(possible.contains(&row.total_time), "{row:?}");
}

#[test]
fn a_traced_future_has_one_life_one_call_and_a_slice_for_each_poll() {
    isolated(|| assert_one_task(two_polls().traced("task"), "task"));
}

#[cfg(feature = "macros")]
#[test]
fn so_has_an_instrumented_async_fn() {
    #[ringtrace::instrument]
    async fn handler() -> u32 {
        two_polls().await
    }
    isolated(|| assert_one_task(handler(), "handler"));
}

#[test]
fn a_stuck_task_is_open_in_the_tail_until_it_is_cancelled() {
    isolated(|| {
        start(64);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        let waits = async {
            let _held = async_span("held");
            pending::<()>().await;
        };
        let task = runtime.spawn(waits.traced("stuck"));
        drop(pending::<()>().traced("never polled"));
        runtime.block_on(tokio::task::yield_now());
        assert_eq!(flush().outline(), ["X stuck", "b stuck", "b held"]);
        task.abort();
        assert!(runtime.block_on(task).unwrap_err().is_cancelled());
        let expected = ["X stuck", "b held", "e held", "b stuck", "e stuck"];
        assert_eq!(stop().outline(), expected);
    });
}

#[test]
fn a_panic_in_a_poll_closes_the_slice_and_the_life() {
    isolated(|| {
        start(64);
        let panics = || poll(pin!(async { panic!("in a poll") }.traced("task")));
        let _: Box<_> = std::panic::catch_unwind::<_, Poll<()>>(panics).unwrap_err();
        assert_eq!(stop().outline(), ["X task", "b task", "e task"]);
    });
}

#[test]
fn the_gate_at_the_begin_decides() {
    isolated(|| {
        let (unseen, no_arrow) = (async_span("unseen"), flow("unseen"));
        let mut late = Box::pin(two_polls().traced("late"));
        assert!(poll(late.as_mut()).is_pending());
        let stream = start(64);
        drop(unseen);
        no_arrow.finish();
        assert!(poll(late.as_mut()).is_ready());
        let seen = async_span("seen");
        ringtrace::set_enabled(false);
        drop(seen);
        assert_eq!(
            stop().outline(),
            ["X late", "b late", "e late", "b seen", "e seen"]
        );
        assert_eq!((stream.dropped(), stream.filtered()), (0, 0));
    });
}

#[test]
fn an_end_that_is_read_before_its_begin_still_pairs() {
    isolated(|| {
        start(64);
        let receiver = span("receiver");
        let (life, arrow) = elsewhere(|| {
            let _sender = span("sender");
            (async_span("life"), flow("job"))
        });
        arrow.finish();
        drop((life, receiver));
        let trace = stop();
        let tid = |name| &trace.only(name)["tid"];
        for (name, phases) in [("life", ["b", "e"]), ("job", ["s", "f"])] {
            let ends = trace.named(name).into_iter();
            let ends: Vec<_> = ends.map(|end| [&end["ph"], &end["tid"]]).collect();
            assert_eq!(
                json!(ends),
                json!([[phases[0], tid("sender")], [phases[1], tid("receiver")]])
            );
        }
    });
}

#[test]
fn an_arrow_that_cannot_be_drawn_is_filtered_whole() {
    isolated(|| {
        let stream = start(64);
        let from_nowhere = flow("from outside any span");
        let slice = span("slice");
        from_nowhere.finish();
        drop(flow("never finished"));
        let to_nowhere = flow("to outside any span");
        drop(slice);
        to_nowhere.finish();
        assert_eq!(stop().outline(), ["X slice"]);
        assert_eq!(stream.filtered(), 5);
    });
}

#[test]
fn a_full_ring_keeps_an_async_end_and_explains_a_lost_arrow() {
    isolated(|| {
        let stream = start(8);
        let (slice, life, arrow) = (span("slice"), async_span("life"), flow("job"));
        (0..10).for_each(|_| ringtrace::instant("filler"));
        let before = ringtrace::clock_nanos();
        drop(life);
        arrow.finish();
        drop((async_span("refused"), slice));
        let trace = stop();
        assert!(trace.named("job").is_empty() && trace.named("refused").is_empty());
        assert!(nanos(&trace.named("life")[1]["ts"]) >= before);
        assert_eq!(trace.count() + trace.dropped() + stream.filtered(), 17);
    });
}

#[test]
fn the_books_balance_under_random_overload() {
    isolated(|| {
        let stream = ringtrace::stream_trace(FILE, 32, Duration::from_millis(1)).unwrap();
        let (jobs, inbox) = std::sync::mpsc::sync_channel(16);
        let mut random = fastrand::Rng::with_seed(6);
        let worker = std::thread::spawn(|| inbox.into_iter().for_each(drop_in_turn));
        fn drop_in_turn((life, arrow): (ringtrace::AsyncSpan, ringtrace::Flow)) {
            arrow.finish();
            drop(life);
        }
        for _ in 0..3000 {
            let _send = span("send");
            let job = (async_span("life"), flow("job"));
            match random.u8(..20) {
                0 => drop((ringtrace::flush_trace(), jobs.send(job))),
                1..10 => drop_in_turn(job),
                _ => jobs.send(job).unwrap(),
            }
        }
        drop(jobs);
        worker.join().unwrap();
        let trace = stop();
        let count = |ph| {
            trace
                .events()
                .iter()
                .filter(|event| event["ph"] == ph)
                .count()
        };
        assert!(count("b") > 0 && count("s") > 0 && stream.dropped() > 0);
        assert_eq!((count("b"), count("s")), (count("e"), count("f")));
        assert_eq!(
            (trace.count(), trace.dropped()),
            (stream.written(), stream.dropped())
        );
        assert_eq!(
            stream.written() + stream.dropped() + stream.filtered(),
            5 * 3000
        );
    });
}

#[test]
fn open_spans_are_bounded_and_their_places_come_back() {
    isolated(|| {
        let stream = Stream::to_writer(std::io::sink())
            .when_full(WhenFull::Wait)
            .start()
            .unwrap();
        let open: Vec<_> = (0..TICKETS + 3).map(|_| async_span("open")).collect();
        ringtrace::flush_trace().unwrap();
        assert_eq!(stream.dropped(), 2 * 3);
        drop(open);
        drop(async_span("one more"));
        ringtrace::stop_streaming().unwrap();
        assert_eq!(
            (stream.written(), stream.dropped()),
            (2 * (TICKETS + 1), 2 * 3)
        );
    });
}

#[test]
fn clear_trace_leaves_no_orphan_end() {
    isolated(|| {
        ringtrace::set_enabled(true);
        let slice = span("slice");
        let (life, arrow) = (async_span("life"), flow("job"));
        ringtrace::clear_trace().unwrap();
        start(64);
        assert!(flush().events().is_empty());
        arrow.finish();
        drop((life, slice));
        assert!(stop().events().is_empty());
    });
}

#[test]
#[ignore = "needs node and tools/viewers/setup.sh"]
fn perfetto_keeps_overlapping_lives_apart_and_binds_arrows() {
    isolated(|| {
        for path in ["trace.json", "trace.pftrace"] {
            Stream::builder(path)
                .min_duration(Duration::from_millis(1))
                .start()
                .unwrap();
            let (first, second, _open) =
                (async_span("life"), async_span("life"), async_span("open"));
            let send = span("send");
            ringtrace::instant("before the start");
            let arrow = flow("job");
            drop(send);
            std::thread::sleep(Duration::from_millis(2));
            drop(first);
            elsewhere(|| {
                let _run = span("run");
                ringtrace::instant("before the finish");
                arrow.finish();
                drop(second);
            });
            ringtrace::stop_streaming().unwrap();
            let [lives, arrows] = perfetto(
                path,
                [
                    "select name, count(distinct track_id), max(depth), min(dur) > 0 from slice
                     where track_id not in (select id from thread_track) and (name = 'life' or dur = -1)
                     group by 1 order by 1",
                    "select a.name, b.name from flow
                     join slice a on a.id = slice_out join slice b on b.id = slice_in",
                ],
            );
            assert_eq!(
                lives,
                json!([["life", 2, 0, 1], ["open", 1, 0, 0]]),
                "{path}"
            );
            assert_eq!(arrows, json!([["send", "run"]]), "{path}");
        }
    });
}

#[test]
fn a_tasks_life_and_polls_name_it_and_its_parent() {
    isolated(|| {
        start(256);
        let (mut spawned, earlier) = (None, yield_once().traced("made earlier"));
        let parent = async {
            spawned = Some(yield_once().traced("spawned"));
            earlier.await;
        };
        let mut parent = Box::pin(parent.traced("parent"));
        assert!(poll(parent.as_mut()).is_pending());
        std::thread::sleep(Duration::from_millis(20));
        assert!(poll(parent.as_mut()).is_ready());
        drop(parent);
        assert!(elsewhere(|| poll(pin!(spawned.unwrap())).is_pending()));

        let trace = stop();
        let links = |name| {
            let begins = trace
                .named(name)
                .into_iter()
                .filter(|event| event["ph"] != "e");
            let mut links: Vec<_> = begins
                .map(|event| {
                    ["ringtrace.task", "ringtrace.parent"].map(|key| event["args"][key].as_u64())
                })
                .collect();
            links.dedup();
            assert_eq!(links.len(), 1, "{name}: {links:?}");
            links[0]
        };
        let [parent, none] = links("parent");
        assert!(parent.is_some() && none.is_none());
        for child in ["spawned", "made earlier"] {
            assert!(links(child)[0].is_some() && links(child)[0] != parent);
            assert_eq!(links(child)[1], parent);
        }
        let [.., begin, end] = trace.named("parent")[..] else {
            unreachable!()
        };
        let awaiting = begin["args"]["ringtrace.awaiting_ns"].as_u64().unwrap();
        assert!((19_000_000..nanos(&end["ts"]) - nanos(&begin["ts"])).contains(&awaiting));
    });
}

#[test]
fn the_filter_turns_away_futures_async_spans_and_arrows_by_category() {
    isolated(|| {
        let stream = Stream::builder(FILE).categories("-noise").start().unwrap();
        for cat in ["db", "noise"] {
            let _outer = span("outer");
            assert!(poll(pin!(async {}.traced_in(cat, "task"))).is_ready());
            drop(ringtrace::async_span_in(cat, "wait"));
            ringtrace::flow_in(cat, "job").finish();
        }
        let trace = stop();
        for (name, count) in [("task", 3), ("wait", 2), ("job", 2)] {
            let cats = Vec::from_iter(trace.named(name).into_iter().map(|event| &event["cat"]));
            assert_eq!(cats, vec!["db"; count], "{name}");
        }
        assert_eq!(stream.filtered(), 0);
    });
}

#[test]
fn a_remote_arrow_needs_a_span_and_an_id_of_sixteen_digits() {
    isolated(|| {
        assert_eq!(ringtrace::remote_flow(), None);
        let stream = start(64);
        let loose = ringtrace::remote_flow().unwrap();
        let call = span("call");
        let id = ringtrace::remote_flow().unwrap();
        drop(call);
        assert_ne!(id, loose);
        assert_eq!(id.to_string().parse(), Ok(id));
        for bad in [
            "",
            "12",
            "+123456789abcdef",
            "0123456789abcdefa",
            "0123456789abcdeg",
        ] {
            assert!(bad.parse::<ringtrace::FlowId>().is_err(), "{bad}");
        }
        assert_eq!(stop().outline(), ["s ringtrace.remote", "X call"]);
        assert_eq!((stream.written(), stream.filtered()), (2, 1));
    });
}
