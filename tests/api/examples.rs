//! The examples do what they say, and so does a crate outside the checkout.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use crate::common::{Trace, built_example, finish, listing, nanos, text};

/// The command that builds and runs an example in `folder`.
fn example(name: &str, folder: &Path) -> Command {
    let file = format!("{name}{}", env::consts::EXE_SUFFIX);
    let mut command = Command::new(built_example(name, &file));
    command
        .current_dir(folder)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

#[test]
fn the_demo_counts_words_and_streams_its_trace() {
    let (input, folder) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    fs::write(input.path().join("a.txt"), "One two, one.").unwrap();
    fs::write(input.path().join("b.bin"), [0xff]).unwrap();
    let printed = text(
        &finish(
            example("demo", folder.path())
                .arg(input.path())
                .spawn()
                .unwrap(),
        )
        .stdout,
    );
    let trace = Trace::read(folder.path().join("trace.json"));
    assert!(
        printed.starts_with("3 words, 2 different: one 2, two 1\n"),
        "{printed}"
    );
    assert!(printed.contains(&format!(
        "{} events written to trace.json, 0 dropped",
        trace.count()
    )));
    assert_eq!(
        ["file", "job", "skipped", "words so far"].map(|name| trace.named(name).len()),
        [2, 4, 1, 1]
    );
    trace.assert_well_formed();
}

#[test]
fn the_game_catches_its_slow_frame_and_the_second_before_it() {
    let folder = tempfile::tempdir().unwrap();
    assert!(
        finish(example("game", folder.path()).spawn().unwrap())
            .status
            .success()
    );
    // A busy machine may make other frames slow too.
    let dumps = folder.path().join("dumps");
    let has_the_frame = |trace: &Trace| !trace.named("load zone").is_empty();
    let trace = listing(&dumps)
        .iter()
        .map(|name| Trace::read(dumps.join(name)))
        .find(has_the_frame)
        .unwrap();
    let frames = trace.named("frame");
    let slow = frames
        .iter()
        .find(|frame| frame["args"]["number"] == 150)
        .unwrap();
    assert!(
        nanos(&slow["ts"]) - nanos(&frames[0]["ts"]) > 500_000_000
            && frames[0]["args"]["number"] != 0
    );
}

#[test]
#[cfg(unix)]
fn an_applications_own_ctrl_c_handler_finishes_the_trace() {
    let folder = tempfile::tempdir().unwrap();
    let child = crate::common::start(&mut example("own_ctrlc", folder.path()));
    // SAFETY: the process is our child, and has not been waited for.
    unsafe { libc::kill(child.id() as i32, libc::SIGINT) };
    let output = finish(child);
    let trace = Trace::read(folder.path().join("trace.json"));
    assert_eq!(
        (output.status.code(), &trace.only("serving")["ph"]),
        (Some(130), &"B".into())
    );
    assert_eq!(
        text(&output.stdout),
        format!("{} events written to trace.json\n", trace.count())
    );
}

/// An application and a library, which both depend on this repository by its git URL.
#[test]
#[cfg(unix)]
#[ignore = "needs git, a committed checkout and the registry"]
fn an_outside_application_keeps_its_own_and_a_librarys_spans_through_panic_abort() {
    use std::os::unix::process::ExitStatusExt;

    const ROOT: &str = env!("CARGO_MANIFEST_DIR");
    // The comparison is ambiguous once a dependency adds `PartialEq` impls for `u64`, as serde_json does.
    const LIBRARY: &str = r#"pub fn adds_up(n: u64, items: &[u64]) -> bool {
        let _span = ringtrace_core::span!("adds up", cat = "library", n);
        n == items.iter().sum()
    }"#;
    const MAIN: &str = r#"fn main() {
        ringtrace::finalize_on_signals().unwrap();
        ringtrace::stream_trace("trace.json", 64, std::time::Duration::MAX).unwrap();
        let _doomed = ringtrace::span!("doomed", attempt = 1);
        assert!(library::adds_up(3, &[1, 2]));
        std::thread::spawn(|| ringtrace::instant("worker")).join().unwrap();
        panic!("the end");
    }"#;
    let folder = tempfile::tempdir().unwrap();
    let manifest = format!(
        "[package]\nname = \"outside\"\nedition = \"2021\"\n[profile.dev]\npanic = \"abort\"\n[dependencies]\n\
         ringtrace = {{ git = \"file://{ROOT}\", default-features = false, features = [\"signals\"] }}\n\
         library = {{ path = \"library\" }}\n"
    );
    let library_manifest = format!(
        "[package]\nname = \"library\"\nedition = \"2021\"\n[dependencies]\n\
         ringtrace-core = {{ git = \"file://{ROOT}\" }}\n"
    );
    for (name, contents) in [
        ("Cargo.toml", manifest.as_str()),
        ("src/main.rs", MAIN),
        ("library/Cargo.toml", &library_manifest),
        ("library/src/lib.rs", LIBRARY),
    ] {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
    let cargo = |arguments: &str| {
        Command::new(env!("CARGO"))
            .args(arguments.split(' '))
            .env_remove("CARGO_TARGET_DIR")
            .current_dir(&folder)
            .output()
            .unwrap()
    };

    let output = cargo("run");
    assert_eq!(
        output.status.signal(),
        Some(libc::SIGABRT),
        "{}",
        text(&output.stderr)
    );
    assert!(text(&output.stderr).contains("the end"));
    assert_eq!(
        Trace::read(folder.path().join("trace.json")).outline(),
        ["X adds up", "i worker", "B doomed"]
    );

    // The first line is the core itself. Each further one is a direct dependency, on any platform.
    let tree = cargo("tree --package ringtrace-core --depth 1 --target all --prefix none");
    let listed = text(&tree.stdout);
    assert!(
        listed.starts_with("ringtrace-core ") && listed.lines().skip(1).count() <= 3,
        "{listed}{}",
        text(&tree.stderr)
    );
}

#[test]
fn the_leak_is_dumped_with_the_span_that_it_is_in() {
    let folder = tempfile::tempdir().unwrap();
    assert!(
        finish(example("leak", folder.path()).spawn().unwrap())
            .status
            .success()
    );
    let trace = Trace::read(folder.path().join("dumps/heap.000001.json"));
    let owners = trace.only("ringtrace.heap")["args"]["owners"]
        .as_array()
        .unwrap();
    let in_requests = owners.iter().filter(|it| it["spans"] == "request");
    let bytes: u64 = in_requests.map(|it| it["bytes"].as_u64().unwrap()).sum();
    assert!((15_000_000..120_000_000).contains(&bytes), "{owners:?}");
    if cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        let stack = owners[0]["stack"].as_str().unwrap();
        assert!(
            stack.starts_with("leak::") && stack.contains("leak::main at examples/leak.rs:"),
            "{stack}"
        );
    }

    // This program has no `Heap`.
    let recorder = ringtrace::Stream::flight_recorder(std::time::Duration::MAX, 1 << 20);
    let refusal = recorder
        .dump_when_heap_above(1, folder.path().join("a.json"))
        .start()
        .unwrap_err();
    assert!(refusal.to_string().contains("#[global_allocator]"));
}
