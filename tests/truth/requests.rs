//! With no option, a request is one call with its true latency.

use tokio::task::yield_now;
use tokio::time::{sleep, timeout};
use tracing_subscriber::filter::LevelFilter;

use crate::*;

/// Holds the table, `--slowest` and Parquet to the bounds of each request.
#[track_caller]
fn assert_requests(service: &Program, files: &str, truth: &Value) {
    let count = truth.as_array().unwrap().len();
    let table = report(service, files);
    let row = only_row(&table, "request");
    assert_eq!(row["calls"], count, "{row}");
    for (key, percent) in [("p50_ns", 50), ("p99_ns", 99), ("max_ns", 100)] {
        assert_within(&row[key], &percentile(truth, percent));
    }
    let slowest = report(service, &format!("{files} --slowest request --top 999"));
    assert_eq!(slowest["calls"], count);
    for call in slowest["slowest"].as_array().unwrap() {
        let id = call["args"]["id"].as_u64().unwrap();
        assert_within(&call["dur_ns"], &truth[id as usize]);
    }

    // As the manual's queries choose them.
    ringtrace(service, &format!("convert {files} -o t.parquet"));
    let mut calls = parquet_rows(service, "t.parquet", "request");
    calls.retain(|row| row["kind"] == "async" || row["task_id"].is_null());
    assert_eq!(calls.len(), count);
    for call in calls {
        let args: Value = serde_json::from_str(call["args"].as_str().unwrap()).unwrap();
        assert_within(
            &call["dur_ns"],
            &truth[args["id"].as_u64().unwrap() as usize],
        );
    }
}

async fn serve(case: String, id: u64) -> [u64; 2] {
    let work = async {
        match &*case {
            "many polls" => {
                for _ in 0..40 {
                    sleep(MS).await
                }
            }
            "yielding" => {
                for _ in 0..40 {
                    spin(MS / 10);
                    yield_now().await
                }
            }
            "ready" => {}
            _ => sleep(MS * (100 + id as u32)).await,
        }
    };
    measured(|| info_span!("request", id), work).await
}

#[test]
fn requests_at_once_are_a_call_each() {
    let service = program(|case| {
        install_layer();
        let (case, file) = case.split_once(',').unwrap();
        Stream::builder(file).start().unwrap();
        let runtime = runtime();
        let tasks = Vec::from_iter((0..20).map(|id| runtime.spawn(serve(case.into(), id))));
        let truth = tasks
            .into_iter()
            .map(|task| runtime.block_on(task).unwrap());
        tell(json!(Vec::from_iter(truth)));
    });
    for machine in MACHINES {
        for case in ["one wait,t.json", "one wait,t.pftrace", "many polls,t.json"] {
            let truth = machine.run(&service, case);
            assert_requests(&service, case.split_once(',').unwrap().1, &truth);
        }
    }
}

#[test]
fn requests_in_turn_are_a_call_each_however_they_are_polled() {
    let service = program(|case| {
        install_layer();
        Stream::builder("t.json").start().unwrap();
        let runtime = runtime();
        let truth = (0..5).map(|id| runtime.block_on(serve(case.into(), id)));
        tell(json!(Vec::from_iter(truth)));
    });
    for case in ["one wait", "many polls", "yielding", "ready"] {
        assert_requests(&service, "t.json", &Machine::Plain.run(&service, case));
    }
}

#[test]
fn cancelled_requests_last_until_then() {
    let service = program(|_| {
        install_layer();
        Stream::builder("t.json").start().unwrap();
        let request = async |id| {
            let (around, span) = (Instant::now(), info_span!("request", id));
            let work = std::future::pending::<()>().instrument(span);
            timeout(30 * MS, work).await.unwrap_err();
            [30_000_000, nanos_since(around)]
        };
        let runtime = runtime();
        tell(json!([0, 1, 2].map(|id| runtime.block_on(request(id)))));
    });
    assert_requests(&service, "t.json", &Machine::Plain.run(&service, ""));
}

/// As with a hand-written future, which does not enter its span to be dropped.
#[test]
fn a_request_that_waits_is_one_call_among_others_that_are_entered_once() {
    let service = program(|_| {
        install_layer();
        Stream::builder("t.json").start().unwrap();
        let request = |id: u64| {
            let (around, span) = (Instant::now(), info_span!("request", id));
            let inside = span.in_scope(Instant::now);
            let waited = (id % 100 == 50).then(|| {
                thread::sleep(20 * MS);
                span.in_scope(|| nanos_since(inside))
            });
            drop(span);
            [waited.unwrap_or(0), nanos_since(around)]
        };
        tell(json!(Vec::from_iter((0..300).map(request))));
    });
    assert_requests(&service, "t.json", &Machine::Plain.run(&service, ""));
    let trace = service.trace("t.json");
    // Long enough after a task, a span that is entered once is a plain slice again.
    let is_plain = |id: u64| trace.0.iter().any(|it| it["args"] == json!({ "id": id }));
    assert_eq!([0, 160, 240].map(is_plain), [true, false, true]);
}

#[test]
fn a_request_that_hangs_is_the_slowest_and_lasts_until_the_end() {
    let service = program(|case| {
        install_layer();
        let (earlier, ending) = case.split_once(' ').unwrap();
        Stream::builder("t.json").start().unwrap();
        let runtime = runtime();
        let request = |id, time| sleep(time).instrument(info_span!("request", id));
        for id in 0..earlier.parse().unwrap() {
            runtime.block_on(async { request(id, MS).await });
        }
        let (around, _inside_runtime) = (Instant::now(), runtime.enter());
        runtime.spawn(request(99, Duration::MAX));
        let inside = Instant::now();
        thread::sleep(700 * MS);
        let least = nanos_since(inside);
        match ending {
            "stop" => ringtrace::stop_streaming().unwrap(),
            "save" => _ = ringtrace::save_trace("saved.json").unwrap(),
            _ => _ = ringtrace::flush_trace().unwrap(),
        }
        // A live file's time may be a tenth of a second old.
        let lag = if ending == "kill" {
            100_000_000 + least / 16
        } else {
            0
        };
        tell(json!([least - lag, nanos_since(around) + lag]));
        // SAFETY: it ends the process, as a kill would.
        unsafe { libc::_exit(0) };
    });
    for case in ["5 stop", "5 save", "5 kill", "0 stop"] {
        let truth = Machine::Plain.run(&service, case);
        let file = if case == "5 save" {
            "saved.json"
        } else {
            "t.json"
        };
        let slowest = report(&service, &format!("{file} --slowest request"));
        let first = &slowest["slowest"][0];
        assert_eq!(
            (&first["args"]["id"], &first["open"]),
            (&json!(99), &json!(true))
        );
        assert_within(&first["dur_ns"], &truth);
        // With no other request to go by, it could be a span that is yet to be used again.
        assert_eq!(first["whole_life"] == true, case == "0 stop", "{first}");
    }
    let table = ringtrace(&service, "report t.json");
    assert!(table.contains("request [whole life]") && table.contains("LayerStyle::Tasks"));
}

#[test]
fn a_hidden_child_does_not_lengthen_its_request() {
    struct Logger;
    impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for Logger {}

    let service = program(|case| {
        use ringtrace::LayerStyle::{Async, Auto, Tasks};
        let (style, ending) = case.split_once(' ').unwrap();
        let style = [Auto, Tasks, Async]
            .into_iter()
            .find(|it| format!("{it:?}") == style);
        let layer = ringtrace::layer().style(style.unwrap());
        let subscriber = tracing_subscriber::registry().with(layer.with_filter(LevelFilter::INFO));
        subscriber.with(Logger).init();
        Stream::builder("t.json").start().unwrap();
        let (runtime, mut audit) = (runtime(), None);
        let work = async {
            let background = sleep(1200 * MS).instrument(tracing::debug_span!("audit"));
            audit = Some(tokio::spawn(background));
            // Beside a poll of this length, the future's drop is brief on any machine.
            spin(30 * MS);
            sleep(300 * MS).await;
        };
        tell(json!([
            runtime.block_on(measured(|| info_span!("request", id = 0), work))
        ]));
        match ending {
            "after" => runtime.block_on(audit.unwrap()).unwrap(),
            _ => thread::sleep(300 * MS),
        }
        ringtrace::stop_streaming().unwrap();
    });
    for case in [
        "Auto after",
        "Auto before",
        "Tasks after",
        "Tasks before",
        "Async after",
    ] {
        assert_requests(&service, "t.json", &Machine::Plain.run(&service, case));
        assert_eq!(report(&service, "t.json")["open"], 0, "{case}");
    }
}

#[test]
fn a_request_that_is_older_than_the_recording_is_marked() {
    let service = program(|_| {
        install_layer();
        let runtime = runtime();
        let request = |id| async move {
            let work = async {
                if id == 0 {
                    Stream::builder("t.json").start().unwrap();
                }
                sleep(10 * MS).await;
            };
            work.instrument(info_span!("request", id)).await
        };
        (0..3).for_each(|id| runtime.block_on(request(id)));
    });
    Machine::Plain.run(&service, "");
    let table = report(&service, "t.json");
    let row = only_row(&table, "request");
    assert_eq!(
        (&row["calls"], &row["began_earlier"]),
        (&json!(3), &json!(1))
    );
}

#[test]
fn a_first_request_that_hangs_after_many_polls_is_shown_with_its_child_and_dumped() {
    let service = program(|_| {
        install_layer();
        let recorder = Stream::flight_recorder(Duration::from_secs(1), 8 << 20);
        let recorder = recorder.dump_when_slower_than("request", 100 * MS, "slow.json");
        Stream::builder("t.json").also(recorder).start().unwrap();
        let (runtime, (sender, is_stuck)) = (runtime(), std::sync::mpsc::channel());
        let work = async move {
            for _ in 0..12 {
                yield_now().await;
            }
            sender.send(()).unwrap();
            std::future::pending::<()>()
                .instrument(info_span!("lock"))
                .await
        };
        let around = Instant::now();
        runtime.spawn(work.instrument(info_span!("request")));
        is_stuck.recv().unwrap();
        thread::sleep(300 * MS + 10 * around.elapsed());
        ringtrace::stop_streaming().unwrap();
        tell(json!([300_000_000, nanos_since(around)]));
    });
    let truth = Machine::Plain.run(&service, "");
    let first = &report(&service, "t.json --slowest request")["slowest"][0];
    assert_within(&first["dur_ns"], &truth);
    assert!(
        first["whole_life"] == true && first["children"][0]["name"] == "lock",
        "{first}"
    );
    assert_eq!(files_like(&service, "slow").len(), 1);
}

/// The count of references falls as it does when a request ends and a hidden child holds its span.
#[test]
fn a_request_that_hangs_is_the_slowest_also_after_a_clone_of_its_span_has_gone() {
    let service = program(|case| {
        let (layer, registry) = (ringtrace::layer(), tracing_subscriber::registry());
        match case {
            "filtered" => registry.with(layer.with_filter(LevelFilter::INFO)).init(),
            _ => registry.with(layer).init(),
        }
        Stream::builder("t.json").start().unwrap();
        let runtime = runtime();
        (0..3).for_each(|id| _ = runtime.block_on(serve(String::new(), id)));
        let work = async {
            sleep(20 * MS).await;
            tokio::spawn(async { sleep(20 * MS).await }.in_current_span());
            std::future::pending::<()>().await
        };
        runtime.spawn(work.instrument(info_span!("request", id = 99)));
        thread::sleep(1000 * MS);
        ringtrace::stop_streaming().unwrap();
    });
    for case in ["plain", "filtered"] {
        Machine::Plain.run(&service, case);
        let first = &report(&service, "t.json --slowest request")["slowest"][0];
        let nanos = first["held_ns"].as_u64().or(first["dur_ns"].as_u64());
        assert!(
            first["args"]["id"] == 99 && nanos > Some(999_000_000),
            "{first}"
        );
        assert!(case == "filtered" || first["open"] == true, "{first}");
    }
}

#[test]
fn the_one_slow_child_of_a_fan_out_is_blamed_and_a_cancelled_call_is_marked() {
    use ringtrace::FutureExt;
    let service = program(|_| {
        Stream::builder("t.json").start().unwrap();
        let request = async |[shard, pricing]: [u32; 2]| {
            let shards =
                Vec::from_iter((0..20).map(|_| tokio::spawn(sleep(MS * shard).traced("shard"))));
            let before = Instant::now();
            let inside = async {
                let start = Instant::now();
                sleep(MS * pricing).await;
                // However busy the machine is, this ends last.
                while !shards.iter().all(|it| it.is_finished()) {
                    sleep(MS).await;
                }
                nanos_since(start)
            };
            [inside.traced("pricing").await, nanos_since(before)]
        };
        runtime().block_on(async {
            for _ in 0..5 {
                request([1, 1]).traced("request").await;
            }
            tell(json!(request([300, 900]).traced("request").await));
            let never = std::future::pending::<()>().traced("abandoned");
            timeout(10 * MS, never).await.unwrap_err();
        });
    });
    for machine in MACHINES {
        let truth = machine.run(&service, "");
        let call = &report(&service, "t.json --slowest request")["slowest"][0];
        assert!(
            call["children"][0]["name"] == "pricing" && call["beside"][0]["name"] == "shard",
            "{call:#}"
        );
        assert_within(&call["children"][0]["dur_ns"], &truth);
        assert!(call["cancelled"].is_null());
        let call = &report(&service, "t.json --slowest abandoned")["slowest"][0];
        assert!(
            call["cancelled"] == true && call["args"] == json!({}),
            "{call:#}"
        );
    }
}
