//! With no option, a span that is made once and entered in each frame is a call for each entry.

use crate::*;

const FRAMES: usize = 60;

/// Runs a loop of the shape that `case` names, and returns the bounds of each entry.
fn game(case: &str) -> Vec<[u64; 2]> {
    let spans =
        Vec::from_iter((0..if case == "systems" { 3 } else { 1 }).map(|_| info_span!("system")));
    let mut truth = Vec::new();
    for frame in 0..FRAMES {
        let _frame = (case == "systems").then(|| info_span!("frame").entered());
        if case == "sleeps first" {
            thread::sleep(10 * MS);
        }
        for span in &spans {
            let around = Instant::now();
            let inside = span.in_scope(|| {
                let inside = Instant::now();
                match case {
                    "breaks early" if frame == FRAMES - 1 => {}
                    "sleeps inside" | "breaks early" | "threads" => thread::sleep(10 * MS),
                    _ => spin(MS / 2),
                }
                nanos_since(inside)
            });
            truth.push([inside, nanos_since(around)]);
        }
        if matches!(case, "systems" | "sleeps last" | "paused") {
            thread::sleep(10 * MS);
        }
    }
    if case == "paused" {
        thread::sleep(1500 * MS);
        ringtrace::stop_streaming().unwrap();
    }
    truth
}

#[test]
fn each_entry_is_a_call_and_the_span_is_never_slow_for_its_age() {
    let game = program(|case| {
        install_layer();
        let recorder = Stream::flight_recorder(Duration::from_secs(10), 8 << 20);
        let recorder = recorder.dump_when_slower_than("system", 400 * MS, "slow.json");
        Stream::builder("t.json").also(recorder).start().unwrap();
        let players = (0..if case == "threads" { 3 } else { 1 }).map(|_| {
            let case = case.to_owned();
            thread::spawn(move || game(&case))
        });
        let truth = Vec::from_iter(players)
            .into_iter()
            .flat_map(|it| it.join().unwrap());
        tell(json!(Vec::from_iter(truth)));
    });
    let shapes = [
        "systems",
        "sleeps first",
        "sleeps inside",
        "sleeps last",
        "threads",
        "paused",
    ];
    let runs = shapes.map(|case| (Machine::Plain, case));
    for (machine, case) in runs.into_iter().chain([(Machine::Busy, "systems")]) {
        let truth = machine.run(&game, case);
        let (count, longest) = (truth.as_array().unwrap().len(), percentile(&truth, 100));
        let table = report(&game, "t.json");
        let row = only_row(&table, "system");
        assert_eq!(
            (&row["calls"], &table["open"]),
            (&json!(count), &json!(0)),
            "{case}"
        );
        assert_within(&row["p50_ns"], &percentile(&truth, 50));
        assert_within(&row["max_ns"], &longest);

        let slowest = report(&game, "t.json --slowest system");
        assert_eq!(slowest["calls"], count, "{case}");
        assert_within(&slowest["slowest"][0]["dur_ns"], &longest);
        ringtrace(&game, "convert t.json -o t.parquet");
        let calls = parquet_rows(&game, "t.parquet", "system");
        assert!(
            calls
                .iter()
                .all(|row| row["kind"] == "span" && row["task_id"].is_null())
        );
        assert_eq!(calls.len(), count, "{case}");
        let was_slow = longest[1].as_u64() > Some(399_000_000);
        assert!(was_slow || files_like(&game, "slow").is_empty(), "{case}");
    }
}

/// Its last entry is brief and ends the span, like a future's drop.
#[test]
fn a_loop_that_could_be_a_task_is_shown_both_ways() {
    let game = program(|case| {
        install_layer();
        Stream::builder("t.json").start().unwrap();
        game(case);
    });
    Machine::Plain.run(&game, "breaks early");
    let table = report(&game, "t.json");
    let entries = rows(&table, "system")[0];
    assert!(entries["calls"] == FRAMES && entries["whole_life"].is_null());
    assert!(
        rows(&table, "system")[1..]
            .iter()
            .all(|row| row["whole_life"] == true)
    );
    assert_eq!(table["spans"], FRAMES);
}

#[test]
fn a_minimum_duration_judges_each_entry_and_segments_show_nothing_stuck() {
    let game = program(|_| {
        install_layer();
        let stream = Stream::builder("t.json").min_duration(20 * MS);
        stream.rotate(1024, 1000).start().unwrap();
        let (system, mut slow) = (info_span!("system"), [0, 0]);
        for frame in 0..FRAMES {
            let (around, is_slow) = (Instant::now(), frame % 20 == 5);
            system.in_scope(|| thread::sleep(if is_slow { 25 * MS } else { MS }));
            slow[0] += u64::from(is_slow);
            slow[1] += u64::from(around.elapsed() > 19 * MS);
            (0..10).for_each(|_| ringtrace::instant("filler"));
            ringtrace::flush_trace().unwrap();
        }
        ringtrace::stop_streaming().unwrap();
        tell(json!(slow));
    });
    let truth = Machine::Plain.run(&game, "");
    let table = report(&game, "t.0*");
    let calls = only_row(&table, "system")["calls"].as_u64();
    assert!(
        (truth[0].as_u64()..=truth[1].as_u64()).contains(&calls),
        "{calls:?} {truth}"
    );
    assert_eq!(table["open"], 0);
}

/// Spans that are made again and again, and loops that end as a future does, are still no tasks.
#[test]
fn a_span_for_each_level_or_worker_is_a_call_for_each_entry() {
    let game = program(|case| {
        install_layer();
        let recorder = Stream::flight_recorder(Duration::from_secs(10), 8 << 20);
        let recorder = recorder.dump_when_slower_than("frame", 400 * MS, "slow.json");
        Stream::builder("t.json").also(recorder).start().unwrap();
        let mut longest = 0;
        let levels: &[usize] = match case {
            "splash" => &[3, 3, 60],
            "quit" | "cleared" => &[66],
            _ => &[22; 3],
        };
        for &frames in levels {
            let span = info_span!("frame");
            let pause = |applies| thread::sleep(MS * u32::from(applies && frames > 3) * 25);
            for frame in 1..=frames {
                let quits = case == "quit" && frame == frames;
                pause(case != "sleeps last" && !quits);
                let around = Instant::now();
                span.in_scope(|| spin(MS * u32::from(!quits)));
                longest = longest.max(nanos_since(around));
                pause(case == "sleeps last");
            }
            if case == "cleared" {
                ringtrace::clear_trace().unwrap();
            }
        }
        tell(json!(longest));
    });
    for case in ["sleeps first", "sleeps last", "splash", "quit"] {
        let longest = Machine::Plain.run(&game, case).as_u64().unwrap();
        let table = report(&game, "t.json");
        let entries = rows(&table, "frame")[0];
        assert_eq!([&entries["calls"], &table["spans"]], [66, 66], "{case}");
        assert_within(&entries["max_ns"], &json!([0, longest]));
        assert!(
            longest > 399_000_000 || files_like(&game, "slow").is_empty(),
            "{case}"
        );
    }
    Machine::Plain.run(&game, "cleared");
}
