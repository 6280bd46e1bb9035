//! A dump that is due is written, whatever comes next.

use crate::*;

fn slow_ids(service: &Program) -> Vec<Value> {
    let slowest = report(service, "slow.* --slowest request");
    let calls = slowest["slowest"].as_array().unwrap().iter();
    calls.map(|call| call["args"]["id"].clone()).collect()
}

fn remove_dumps(service: &Program) {
    for name in files_like(service, "slow.") {
        fs::remove_file(service.path(&name)).unwrap();
    }
}

#[test]
fn the_slow_call_just_before_the_end_is_dumped() {
    let service = program(|ending| {
        ringtrace::finalize_on_signals().unwrap();
        Stream::flight_recorder(Duration::from_secs(600), 8 << 20)
            .dump_when_slower_than("request", 50 * MS, "slow.json")
            .start()
            .unwrap();
        for id in [1, 2] {
            drop((ringtrace::span!("request", id = id), thread::sleep(60 * MS)));
            ringtrace::flush_trace().unwrap();
        }
        match ending {
            "stop" => ringtrace::stop_streaming().unwrap(),
            "restart" => drop(Stream::builder("t.json").start().unwrap()),
            // SAFETY: it has no preconditions.
            "signal" => _ = unsafe { libc::raise(libc::SIGTERM) },
            _ => {}
        }
    });
    for ending in ["exit", "stop", "restart", "signal"] {
        service.run(ending);
        let ids = slow_ids(&service);
        assert!(
            ids.contains(&json!(1)) && ids.contains(&json!(2)),
            "{ending}"
        );
        remove_dumps(&service);
    }
}

#[test]
fn a_slow_call_that_leaves_the_window_before_the_next_dump_is_due_is_in_that_dump() {
    let service = program(|limit| {
        let (window, bytes) = match limit {
            "time" => (100 * MS, 8 << 20),
            _ => (Duration::from_secs(600), 64 << 10),
        };
        Stream::flight_recorder(window, bytes)
            .when_full(ringtrace::WhenFull::Wait)
            .dump_when_slower_than("request", 10 * MS, "slow.json")
            .start()
            .unwrap();
        for id in [1, 2] {
            drop((ringtrace::span!("request", id = id), thread::sleep(15 * MS)));
            ringtrace::flush_trace().unwrap();
        }
        (0..10_000).for_each(|_| ringtrace::instant("filler"));
        thread::sleep(300 * MS);
    });
    for limit in ["time", "bytes"] {
        Machine::Plain.run(&service, limit);
        assert!(slow_ids(&service).contains(&json!(2)), "{limit}");
        remove_dumps(&service);
    }
}

#[test]
fn a_signal_or_a_panic_soon_after_another_gets_its_dump() {
    let service = program(|cause| {
        Stream::flight_recorder(Duration::from_secs(600), 8 << 20)
            .dump_on_signal(libc::SIGUSR1, "slow.json")
            .dump_on_crash("slow.json")
            .start()
            .unwrap();
        for id in [1, 2] {
            drop(ringtrace::span!("request", id = id));
            match cause {
                // SAFETY: it has no preconditions.
                "signal" => _ = unsafe { libc::raise(libc::SIGUSR1) },
                _ => drop(std::panic::catch_unwind(|| panic!("planted"))),
            }
            eventually("the first dump", || fs::exists("slow.000001.json").unwrap());
        }
    });
    for cause in ["signal", "panic"] {
        Machine::Plain.run(&service, cause);
        assert_eq!(slow_ids(&service).len(), 2, "{cause}");
        remove_dumps(&service);
    }
}

#[test]
fn with_no_option_a_slow_request_and_a_stuck_one_are_dumped() {
    let service = program(|case| {
        install_layer();
        Stream::flight_recorder(Duration::from_secs(10), 8 << 20)
            .dump_when_slower_than("request", 50 * MS, "slow.json")
            .start()
            .unwrap();
        let (runtime, time) = (
            runtime(),
            if case == "slow" {
                200 * MS
            } else {
                Duration::MAX
            },
        );
        let request = async move { tokio::time::sleep(time).await };
        runtime.spawn(request.instrument(info_span!("request", id = 7)));
        eventually("a dump", || fs::exists("slow.000001.json").unwrap());
    });
    for case in ["slow", "stuck"] {
        Machine::Plain.run(&service, case);
        let slowest = report(&service, "slow.000001.json --slowest request");
        let first = &slowest["slowest"][0];
        assert!(first["args"]["id"] == 7 && first["dur_ns"].as_u64() > Some(50_000_000));
        remove_dumps(&service);
    }
}
