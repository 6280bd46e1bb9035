//! The report of a profiled program: its figures, and where it goes.

mod profiled;

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Barrier, mpsc};
use std::{fs, thread};

use profiled::{argument, milliseconds, named, program, row, rows, run, sleep_ms};
use ringtrace::{instrument, profile, span};

fn main() {
    profiled::main(
        named![
            recursive,
            from_env,
            idle,
            threaded,
            churning,
            exiting,
            many_names,
            plain_spans,
            spawning
        ],
        named![
            the_table_has_exact_counts_and_consistent_times,
            a_false_profile_variable_silences_even_start,
            the_environment_turns_profiling_on,
            with_no_rows_nothing_is_printed,
            the_table_and_the_graph_go_where_they_are_told,
            a_child_process_reports_beside_its_parent,
            a_path_that_cannot_be_written_loses_nothing,
            with_threads_the_denominator_is_stated,
            snapshots_never_lose_or_repeat_a_call_while_threads_come_and_go,
            running_calls_are_credited_after_exit_and_panic,
            a_pipe_gets_every_row_unless_top_is_set,
            every_kind_of_span_feeds_the_profile_and_the_trace,
            #[cfg(unix)]
            a_terminal_gets_thirty_rows,
        ],
        &[],
    );
}

/// Runs itself once as a child.
fn spawning() {
    profile::start();
    if std::env::var_os("IS_CHILD").is_some() {
        return drop(span("child"));
    }
    let _parent = span("parent");
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    assert!(
        child
            .args(std::env::args_os().skip(1))
            .env("IS_CHILD", "1")
            .status()
            .unwrap()
            .success()
    );
}

fn a_child_process_reports_beside_its_parent() {
    let folder = tempfile::tempdir().unwrap();
    run(program("spawning").env("PROFILE_FILE", folder.path().join("table.txt")));
    let files = fs::read_dir(&folder).unwrap().map(|it| it.unwrap().path());
    let mut tables = Vec::from_iter(files.map(|path| {
        let is_parents = fs::read_to_string(&path).unwrap().contains("parent");
        (path.ends_with("table.txt"), is_parents)
    }));
    tables.sort();
    assert_eq!(tables, [(false, false), (true, true)]);
}

const FIB_LINE: u32 = line!() + 2;
#[instrument]
fn fib(n: u32) -> u32 {
    if n < 2 { n } else { fib(n - 1) + fib(n - 2) }
}

#[instrument]
fn even(n: u32) {
    if n == 0 { nap() } else { odd(n - 1) }
}

#[instrument]
fn odd(n: u32) {
    even(n - 1);
}

#[instrument]
fn nap() {
    sleep_ms(40);
}

fn recursive() {
    sleep_ms(50);
    profile::start();
    black_box(fib(15));
    even(1000);
}

fn the_table_has_exact_counts_and_consistent_times() {
    let outcome = run(&mut program("recursive"));
    let table = &outcome.stderr;
    assert!(outcome.status.success() && outcome.stdout.is_empty());
    let mut lines = table.lines().skip_while(|line| line.contains("distorted"));
    let headings = lines.next().unwrap().split("  ").map(str::trim);
    let headings: Vec<_> = headings.filter(|text| !text.is_empty()).collect();
    assert_eq!(
        headings,
        ["self%", "self", "total", "calls", "avg self", "function"]
    );
    assert!(rows(table).is_sorted_by(|a, b| a.own >= b.own));

    let [fib, even, odd, nap] = ["fib", "even", "odd", "nap"].map(|name| row(table, name));
    assert_eq!(
        [fib.calls, even.calls, odd.calls, nap.calls],
        [1973, 501, 500, 1]
    );
    assert_eq!(fib.function, format!("fib ({}:{FIB_LINE})", file!()));
    assert_eq!(fib.own, fib.total);
    assert!(nap.own >= 39.0 && nap.total <= odd.total && odd.total <= even.total);
    let ratio = even.total / (even.own + odd.own + nap.own);
    assert!((0.98..1.02).contains(&ratio), "{table}");

    let footer = table
        .lines()
        .find(|line| line.starts_with("4 functions, 2975 calls, "));
    let words: Vec<_> = footer.expect(table).split(' ').collect();
    let (inside, whole) = (milliseconds(words[4]), milliseconds(words[8]));
    assert!(whole * 1.02 >= inside + 50.0, "start-up counts: {table}");
    assert!((nap.share - 100.0 * nap.own / whole).abs() < 1.5, "{table}");
    assert!(table.contains("the timers cost about") && !table.contains("threads"));
}

fn a_false_profile_variable_silences_even_start() {
    for spelling in ["0", "false", " OFF ", "No"] {
        let outcome = run(program("recursive")
            .env("PROFILE", spelling)
            .env("PROFILE_FILE", "-"));
        assert_eq!(outcome.stdout + &outcome.stderr, "");
    }
    let outcome = run(program("recursive").env("PROFILE", "release"));
    assert_eq!(row(&outcome.stderr, "nap").calls, 1);
}

fn from_env() {
    assert!(
        !ringtrace::init_from_env(),
        "the profile does not open the trace's gate"
    );
    std::env::set_current_dir(std::env::temp_dir()).unwrap();
    println!("{}", fib(5));
}

fn the_environment_turns_profiling_on() {
    let folder = tempfile::tempdir().unwrap();
    for (name, value, on) in [
        ("UNRELATED", "1", false),
        ("PROFILE", "release", false),
        ("PROFILE_FILE", "", false),
        ("PROFILE", "Yes", true),
        ("PROFILE_FILE", "-", true),
        ("FLAME_GRAPH", "flame.svg", true),
    ] {
        let outcome = run(program("from_env").env(name, value).current_dir(&folder));
        assert!(outcome.status.success(), "{outcome:?}");
        let found = rows(&(outcome.stdout + &outcome.stderr));
        assert_eq!(found.len(), usize::from(on), "{name}={value}");
    }
}

fn idle() {
    profile::start();
    assert_eq!(profile::snapshot().table(), "");
}

fn with_no_rows_nothing_is_printed() {
    let outcome = run(&mut program("idle"));
    assert!(outcome.status.success());
    assert_eq!(outcome.stdout + &outcome.stderr, "");
}

fn with_files(folder: &tempfile::TempDir, table: &str, graph: &str) -> profiled::Outcome {
    let files = [("PROFILE_FILE", table), ("FLAME_GRAPH", graph)];
    run(program("from_env").envs(files).current_dir(folder))
}

fn the_table_and_the_graph_go_where_they_are_told() {
    let folder = tempfile::tempdir().unwrap();
    let outcome = with_files(&folder, "table.txt", "flame.svg");
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    assert_eq!(row(&read("table.txt"), "fib").calls, 15);
    assert!(read("flame.svg").contains("15 calls"));
    assert!(
        outcome
            .stderr
            .starts_with("ringtrace: flame graph written to ")
    );
    assert_eq!(outcome.stderr.lines().count(), 1);

    let outcome = run(program("from_env").env("PROFILE_FILE", "-"));
    assert!(outcome.stdout.starts_with("5\n") && outcome.stderr.is_empty());
    assert_eq!(row(&outcome.stdout, "fib").calls, 15);
}

fn a_path_that_cannot_be_written_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("file"), "").unwrap();
    let outcome = with_files(&folder, "file/table.txt", "file/flame.svg");
    assert!(outcome.status.success());
    assert_eq!(row(&outcome.stderr, "fib").calls, 15);
    for (what, file) in [("profile", "table.txt"), ("flame graph", "flame.svg")] {
        let start = format!("ringtrace: cannot write the {what} to ");
        let line = outcome.stderr.lines().find(|line| line.starts_with(&start));
        assert!(line.is_some_and(|line| line.contains(file) && line.contains("os error")));
    }
}

fn threaded() {
    profile::start();
    let all_started = Barrier::new(8);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let _span = span("worker");
                all_started.wait();
                sleep_ms(300);
                fib(10)
            });
        }
    });
}

fn with_threads_the_denominator_is_stated() {
    let table = run(&mut program("threaded")).stderr;
    assert_eq!(row(&table, "fib").calls, 8 * 177);
    assert!(row(&table, "worker").own >= 8.0 * 295.0);
    assert!(rows(&table).iter().map(|row| row.share).sum::<f64>() <= 100.0 + 1e-9);
    assert!(
        table.contains("summed over 8 threads; self% is of "),
        "{table}"
    );
}

fn churning() {
    profile::start();
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut before = 0;
            while !done.load(Ordering::Relaxed) {
                let now = profile::snapshot()
                    .rows()
                    .first()
                    .map_or(0, |row| row.calls);
                assert!((before..=400 * 177).contains(&now));
                before = now;
            }
        });
        for _ in 0..100 {
            let batch = [(); 4].map(|()| thread::spawn(|| fib(10)));
            batch
                .into_iter()
                .for_each(|thread| assert_eq!(thread.join().unwrap(), 55));
        }
        done.store(true, Ordering::Relaxed);
    });
}

fn snapshots_never_lose_or_repeat_a_call_while_threads_come_and_go() {
    let outcome = run(&mut program("churning"));
    assert!(outcome.status.success(), "{outcome:?}");
    assert_eq!(row(&outcome.stderr, "fib").calls, 400 * 177);
}

fn exiting() {
    profile::start();
    let _span = span("outer");
    let (entered, wait) = mpsc::channel();
    thread::spawn(move || {
        let _span = span("stuck");
        entered.send(()).unwrap();
        sleep_ms(600_000);
    });
    wait.recv().unwrap();
    sleep_ms(30);
    match &*argument() {
        "exit" => std::process::exit(7),
        "exit on a thread" => thread::spawn(|| std::process::exit(7)).join().unwrap(),
        _ => panic!("the end"),
    }
}

fn running_calls_are_credited_after_exit_and_panic() {
    for (how, code) in [("exit", 7), ("exit on a thread", 7), ("panic", 101)] {
        let outcome = run(program("exiting").arg(how));
        assert_eq!(outcome.status.code(), Some(code));
        for name in ["outer", "stuck"] {
            let row = row(&outcome.stderr, name);
            assert!(
                row.calls == 1 && (29.0..60_000.0).contains(&row.own),
                "{row:?}"
            );
        }
    }
}

fn many_names() {
    profile::start();
    for number in 0..45 {
        let name = format!("job\x1b[2J\n{number}");
        let _span = span!(&name);
    }
}

fn a_pipe_gets_every_row_unless_top_is_set() {
    let table = run(&mut program("many_names")).stderr;
    assert_eq!(rows(&table).len(), 45);
    assert_eq!(row(&table, r"job\u{1b}[2J\n44").calls, 1);

    let table = run(program("many_names").env("RINGTRACE_TOP", "5")).stderr;
    assert_eq!(rows(&table).len(), 5);
    assert!(table.contains("and 40 more rows") && table.contains("45 functions"));

    let table = run(program("many_names").env("RINGTRACE_TOP", "few")).stderr;
    assert!(table.contains("ignoring RINGTRACE_TOP") && rows(&table).len() == 45);
}

#[cfg(unix)]
fn a_terminal_gets_thirty_rows() {
    use std::io::Read;
    use std::os::fd::FromRawFd;
    use std::ptr::null_mut;

    let (mut screen, mut terminal) = (0, 0);
    // SAFETY: `openpty` fills in two descriptors, which nothing else owns.
    let [mut screen, terminal] = unsafe {
        let status = libc::openpty(
            &mut screen,
            &mut terminal,
            null_mut(),
            null_mut(),
            null_mut(),
        );
        assert_eq!(status, 0);
        [screen, terminal].map(|fd| fs::File::from_raw_fd(fd))
    };
    let mut child = program("many_names").stderr(terminal).spawn().unwrap();
    let mut text = Vec::new();
    // Linux ends the output with an error.
    let _ = screen.read_to_end(&mut text);
    child.wait().unwrap();
    let table = String::from_utf8(text).unwrap();
    assert_eq!(rows(&table).len(), 30);
    assert!(table.contains("and 15 more rows"));
}

fn plain_spans() {
    drop(span("before the start"));
    let early = span("open at the start");
    profile::start();
    drop(early);
    ringtrace::set_enabled(true);
    for name in ["first", "second", "first"] {
        let _span = span(name);
        let _inner = span!("literal", cat = "io", rows = 3);
        fib(1);
    }
    println!("{}", ringtrace::drain().record_count());
}

fn every_kind_of_span_feeds_the_profile_and_the_trace() {
    let outcome = run(&mut program("plain_spans"));
    assert_eq!(outcome.stdout, "18\n");
    let calls = ["first", "second", "literal", "fib"].map(|name| row(&outcome.stderr, name).calls);
    assert_eq!(calls, [2, 1, 3, 3]);
    let found = rows(&outcome.stderr);
    assert!(found.len() == 4 && found.iter().all(|row| row.function.contains(file!())));
}
