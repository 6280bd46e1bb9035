//! The black box of a program that is killed, and its recovery by the command.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use ringtrace::*;
use serde_json::json;

use crate::common::streams::*;
use crate::common::{Program, isolated, linger, listing, program, ready, text};

/// What the command says that it recovered, if there was a black box.
fn recover(path: &Path) -> io::Result<Option<String>> {
    let output = Command::new(env!("CARGO_BIN_EXE_ringtrace"))
        .arg("recover")
        .arg(path)
        .output()?;
    if !output.status.success() {
        return Err(io::Error::other(text(&output.stderr)));
    }
    let said = text(&output.stdout);
    Ok(said
        .split_once(": recovered ")
        .map(|(_, what)| what.trim_end().to_owned()))
}

const SIDE: &str = "trace.json.blackbox";

fn kill(mut child: std::process::Child) {
    child.kill().unwrap();
    child.wait().unwrap();
}

/// A process that leaves one of each kind of event, some before its last pass and some after.
fn victim() -> Program {
    program(|case| {
        if case == "again" {
            let error = on_request(64).start().unwrap_err().to_string();
            return assert!(
                error.contains("ringtrace recover") && save_trace(TRACE).is_err(),
                "{error}"
            );
        }
        set_enabled(true);
        instant("before the stream");
        on_request(64).black_box(true).start().unwrap();
        let (_outer, closes, task) = (
            span!("outer", cat = "c", x = 1.5),
            span!("closes", text = "kept"),
            async_span("task"),
        );
        trace_event!("block", args = { "k": [1] }, {
            flush_trace().unwrap();
            thread::Builder::new().name("late".into()).spawn(move || (drop(task), counter("queue", 4), instants(70))).unwrap().join().unwrap();
        });
        closes.arg("late", true);
        drop(closes);
        let _inner = span!(format!("run-time {}", 7), shown = %"text");
        ready();
        linger();
    })
}

#[test]
fn recovery_gives_every_kind_of_event_once_and_twice_is_harmless() {
    let program = victim();
    kill(program.start(""));
    let path = program.path(TRACE);
    assert_eq!(program.trace(TRACE).count(), 1);
    assert!(program.run("again").status.success());
    let side = fs::read(program.path(SIDE)).unwrap();
    let recovered = recover(&path).unwrap().unwrap();
    assert_eq!(recovered, "68 events, with 2 spans still open");

    let trace = program.trace(TRACE);
    let outline: Vec<_> = trace
        .outline()
        .into_iter()
        .filter(|event| event != "i tick")
        .collect();
    let expected = [
        "i before the stream",
        "B block",
        "E block",
        "X closes",
        "b task",
        "e task",
        "C queue",
        "B outer",
        "B run-time 7",
    ];
    assert_eq!(outline, expected);
    assert_eq!((trace.named("tick").len(), trace.dropped()), (62, 8));
    assert_eq!(
        trace.only("closes")["args"],
        json!({"text": "kept", "late": true})
    );
    assert_eq!(
        (&trace.only("outer")["args"], &trace.only("outer")["cat"]),
        (&json!({"x": 1.5}), &json!("c"))
    );
    assert_eq!(trace.named("block")[0]["args"], json!({"k": [1]}));
    assert_eq!(trace.thread_names()[&2], "late");
    trace.assert_well_formed();

    let whole = fs::read(&path).unwrap();
    assert!(recover(&path).unwrap().is_none());
    // As if the first run had been killed just before it deleted the side file.
    fs::write(program.path(SIDE), side).unwrap();
    recover(&path).unwrap();
    assert_eq!(
        (text(&fs::read(&path).unwrap()), listing(program.path(""))),
        (text(&whole), vec![TRACE.to_owned()])
    );
}

#[test]
fn a_start_among_busy_threads_is_recoverable_before_any_later_pass() {
    let program = program(|_| {
        set_enabled(true);
        for _ in 0..8 {
            thread::spawn(|| {
                loop {
                    drop((span("outer"), span("inner"), thread::yield_now()))
                }
            });
        }
        on_request(4096).black_box(true).start().unwrap();
        pause(2);
        ready();
        linger();
    });
    for _ in 0..5 {
        kill(program.start(""));
        recover(&program.path(TRACE)).unwrap().unwrap();
        program.trace(TRACE).assert_well_formed();
    }
}

#[test]
fn a_damaged_or_newer_side_file_leaves_the_trace_alone() {
    let program = victim();
    let child = program.start("");
    let path = program.path(TRACE);
    assert!(
        recover(&path)
            .unwrap_err()
            .to_string()
            .contains("a running stream")
    );
    kill(child);
    let (trace, side) = (
        fs::read(&path).unwrap(),
        fs::read(program.path(SIDE)).unwrap(),
    );
    let attempt = |trace: &[u8], side: &[u8]| {
        fs::write(&path, trace).unwrap();
        fs::write(program.path(SIDE), side).unwrap();
        let error = recover(&path).err().map(|error| error.to_string());
        match error {
            Some(_) => assert!(
                fs::read(&path).unwrap() == trace && listing(program.path("")) == [TRACE, SIDE]
            ),
            None => drop(serde_json::from_slice::<serde_json::Value>(
                &fs::read(&path).unwrap(),
            )),
        }
        error.unwrap_or_default()
    };
    let with_word = |word: usize, value: u64| {
        let mut side = side.clone();
        side[8 * word..][..8].copy_from_slice(&value.to_ne_bytes());
        side
    };
    assert!(attempt(&trace, &with_word(1, 4)).contains("format version 4"));
    assert!(attempt(&trace, &with_word(0, 0)).contains("damaged"));
    assert!(attempt(&trace, &side[..side.len() / 2]).contains("cut short"));
    assert!(attempt(&trace, b"").contains("damaged"));
    assert!(attempt(&trace[..100], &side).contains("replaced or cut"));
    assert!(attempt(&vec![b' '; trace.len()], &side).contains("replaced or cut"));
    // No word, whatever it holds, makes it panic or hang.
    let mut rng = fastrand::Rng::with_seed(3);
    let used: Vec<_> = side
        .chunks(8)
        .enumerate()
        .filter(|(_, word)| *word != [0; 8])
        .map(|(index, _)| index)
        .collect();
    for _ in 0..150 {
        attempt(
            &trace,
            &with_word(used[rng.usize(..used.len())], rng.u64(..) >> rng.u8(..64)),
        );
    }
}

fn at(mut file: &File, offset: u64) -> &File {
    file.seek(SeekFrom::Start(offset)).unwrap();
    file
}

/// The side file of the running stream, and the offset of its first ring's region.
fn open_side_file() -> (File, u64) {
    let side = File::options().read(true).write(true).open(SIDE).unwrap();
    let mut offset = [0; 8];
    at(&side, 8 * 16).read_exact(&mut offset).unwrap();
    (side, u64::from_ne_bytes(offset))
}

/// The words of a region before its records.
const REGION_HEADER: u64 = 48;

#[test]
fn a_record_that_is_damaged_under_the_stream_is_skipped_and_counted() {
    isolated(|| {
        let stream = on_request(64).black_box(true).start().unwrap();
        let outer = span("outer");
        drop(span("bad address"));
        instant("bad time");
        trace_event!("bad JSON", id = 1);
        instant("whole");
        drop(outer);
        let (side, region) = open_side_file();
        for (record, word, value) in [(1, 2, 8), (3, 1, 1 << 60), (5, 2, 0)] {
            let offset = region + 8 * (REGION_HEADER + 4 * record + word);
            at(&side, offset)
                .write_all(&u64::to_ne_bytes(value))
                .unwrap();
        }
        // Nothing but the records is read back.
        at(&side, region)
            .write_all(&[0x7f; 8 * REGION_HEADER as usize])
            .unwrap();
        at(&side, 0).write_all(&[0x7f; 8 * 16]).unwrap();
        thread::spawn(|| instant("second ring")).join().unwrap();
        instant("new name");
        let trace = stopped();
        assert_eq!(
            trace.outline(),
            ["i whole", "X outer", "i new name", "i second ring"]
        );
        // The raw event had two records.
        assert_eq!((trace.dropped(), stream.dropped()), (4, 4));
    });
}

#[test]
fn no_damage_under_the_stream_harms_the_program_or_the_trace() {
    const CAPACITY: u64 = 48;
    isolated(|| {
        let builder = on_request(CAPACITY as usize).when_full(WhenFull::Wait);
        let stream = builder.black_box(true).start().unwrap();
        drain();
        let (side, region) = open_side_file();
        let mut rng = fastrand::Rng::with_seed(5);
        let mut damage = || {
            let words = REGION_HEADER + 4 * CAPACITY;
            let [from, to] = [(); 2].map(|()| region + 8 * rng.u64(..words));
            let mut bytes = vec![0; 8 * rng.usize(1..=8)];
            at(&side, from).read_exact(&mut bytes).unwrap();
            let offset = match rng.u8(..5) {
                0 => {
                    bytes[rng.usize(..8)] ^= 1 << rng.u8(..8);
                    from
                }
                1 => to,
                2 => from + rng.u64(..8),
                kind => {
                    rng.fill(&mut bytes);
                    if kind == 3 { to } else { rng.u64(..8 * 16) }
                }
            };
            at(&side, offset).write_all(&bytes).unwrap();
        };
        for round in 0..600 {
            let outer = span!(format!("round {round}"), cat = "c", text = "x".repeat(70));
            let (task, arrow) = (async_span("task"), flow("arrow"));
            trace_event!("block", args = { "k": [round] }, { counter("n", round) });
            record_trace(build_event("raw").ts(1.5));
            (0..3).for_each(|_| damage());
            outer.arg("late", 0.5);
            arrow.finish();
            drop((span("inner"), task, outer));
        }
        flush_trace().unwrap();
        drop(span("after"));
        let trace = stopped();
        assert_eq!(trace.only("after")["ph"], "X");
        assert!(stream.dropped() > 0 && trace.dropped() == stream.dropped());
    });
}

#[test]
fn a_clean_stop_removes_the_side_file_and_threads_reuse_its_rings() {
    isolated(|| {
        on_request(64).black_box(true).start().unwrap();
        let size = fs::metadata(SIDE).unwrap().len();
        for _ in 0..20 {
            thread::spawn(|| instants(2)).join().unwrap();
            flush_trace().unwrap();
        }
        assert_eq!(fs::metadata(SIDE).unwrap().len(), size);
        let outlives = span("outlives the side file");
        assert_eq!(stopped().count(), 40);
        let mut left = listing(".");
        // Windows keeps a file that is still mapped, under a hidden name.
        left.retain(|name| !(cfg!(windows) && name.starts_with(".ringtrace-")));
        assert_eq!(left, [TRACE]);
        drop(outlives);
        assert_eq!(drained(), ["<outlives the side file@0"]);
    });
}

#[test]
#[cfg(unix)]
fn no_room_for_a_ring_is_an_error_and_never_a_signal() {
    isolated(|| {
        limit_file_size(1 << 20);
        assert!(
            Stream::builder(TRACE)
                .black_box(true)
                .start()
                .unwrap_err()
                .to_string()
                .contains("black box")
        );
        let stream = on_request(64).black_box(true).start().unwrap();
        instants(1);
        thread::spawn(|| instants(1)).join().unwrap();
        assert!(
            stream
                .error()
                .unwrap()
                .to_string()
                .contains("add a thread's ring")
        );
        assert_eq!(stopped().count(), 2);
    });
}

#[test]
fn random_kills_under_load_lose_and_repeat_nothing() {
    const THREADS: usize = 3;
    let program = program(|_| {
        // What each thread knows to be admitted, in a file that the kill does not touch.
        let file = File::options()
            .read(true)
            .write(true)
            .open("admitted")
            .unwrap();
        let map = Box::leak(Box::new(memmap2::MmapRaw::map_raw(&file).unwrap()));
        // SAFETY: the mapping is aligned, long enough, and never unmapped.
        let admitted = unsafe { &*map.as_mut_ptr().cast::<[AtomicU64; THREADS]>() };
        Stream::builder(TRACE)
            .capacity(512)
            .when_full(WhenFull::Wait)
            .black_box(true)
            .start()
            .unwrap();
        for (lane, admitted) in admitted.iter().enumerate() {
            let batch = move |from: u64| {
                let _batch = span("batch");
                for n in from..from + 200 {
                    drop(span!(
                        "work",
                        lane = lane,
                        n = n,
                        text = &"abcdefghijklmnopqrstuvwxyz"[..n as usize % 27]
                    ));
                    admitted.store(n + 1, Ordering::Release);
                }
            };
            // One lane is a new thread each time, so that rings come and go.
            let run = move |from| {
                if lane == 0 {
                    thread::spawn(move || batch(from)).join().unwrap()
                } else {
                    batch(from)
                }
            };
            thread::spawn(move || (0..).step_by(200).for_each(run));
        }
        ready();
        linger();
    });
    let mut rng = fastrand::Rng::with_seed(11);
    for _ in 0..kills() {
        fs::write(program.path("admitted"), [0; 8 * THREADS]).unwrap();
        let child = program.start("");
        thread::sleep(Duration::from_micros(rng.u64(..30_000)));
        kill(child);
        recover(&program.path(TRACE)).unwrap().unwrap();
        let trace = program.trace(TRACE);
        trace.assert_well_formed();
        assert_eq!(trace.dropped(), 0);
        for (lane, admitted) in fs::read(program.path("admitted"))
            .unwrap()
            .as_chunks()
            .0
            .iter()
            .enumerate()
        {
            let of_lane = trace
                .named("work")
                .into_iter()
                .filter(|work| work["args"]["lane"] == lane);
            let mut numbers: Vec<_> = of_lane
                .map(|work| work["args"]["n"].as_u64().unwrap())
                .collect();
            numbers.sort_unstable();
            assert!(
                numbers.iter().copied().eq(0..numbers.len() as u64),
                "lost or repeated in lane {lane}"
            );
            // The span that was under way may be there too.
            let admitted = u64::from_ne_bytes(*admitted) as usize;
            assert!(
                (admitted..=admitted + 1).contains(&numbers.len()),
                "{} of {admitted}",
                numbers.len()
            );
        }
    }
}
