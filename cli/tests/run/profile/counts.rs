//! Calls and allocations are exact, and the program behaves as it does alone.

use std::io::{BufRead, BufReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;

use crate::project::{Project, outcome, success};

#[test]
fn an_awkward_workspace_behaves_the_same_and_is_counted_exactly() {
    let zoo = Project::fixture_as("zoo", "zoo for profile");
    let plain = outcome(&mut zoo.cargo("run -q -- a --top"), "hello\n");
    for options in ["", "--allocations", "--profile dev"] {
        let counted = outcome(
            &mut zoo.profile(&format!("{options} -- a --top")),
            "hello\n",
        );
        assert_eq!(counted.status.code(), Some(42), "{}", counted.stderr);
        assert_eq!(counted.stdout, plain.stdout);
        assert_eq!(counted.diagnostics(), plain.diagnostics());
        let report = zoo.report("");
        report.assert_calls(&[
            ("zoo::fib", 178),
            ("zoo::Shape::corners", 2),
            ("<zoo::Triangle as zoo::Shape>::sides", 1),
            ("<zoo::Square as zoo::Shape>::sides", 2),
            ("bare::double", 2),
            ("old::parse", 1),
            ("zoo::tasks::suspends", 1),
        ]);
        assert_eq!(report.row("bare::double")["file"], "bare/src/lib.rs");
        assert_eq!(report.row("bare::double")["line"], 7);
    }
}

#[test]
fn counts_survive_every_ending() {
    let project = Project::fixture("endings");
    let check = |options: &str, flags: &str, how: &str, status, thousands: u64| {
        let mut command = project.profile(&format!("{options} -- {how}"));
        let run = outcome(command.env("RUSTFLAGS", flags), "");
        let ended = run.status.code().ok_or(run.status.signal());
        assert_eq!(ended, status, "{how}: {}", run.stderr);
        project
            .report("")
            .assert_calls(&[("endings::tick", thousands * 1000)]);
        run
    };
    for (how, status, thousands) in [
        ("return", Ok(0), 52),
        ("exit", Ok(3), 52),
        ("_exit", Ok(4), 52),
        ("panic", Ok(101), 52),
        ("abort", Err(Some(libc::SIGABRT)), 52),
        ("segfault", Err(Some(libc::SIGSEGV)), 52),
        ("kill", Err(Some(libc::SIGKILL)), 52),
        ("exec", Ok(0), 52),
        ("spawn", Ok(0), 55),
        ("fork", Ok(0), 55),
    ] {
        check("", "", how, status, thousands);
    }
    check("", "", "overflow", Err(Some(libc::SIGABRT)), 52).assert_says("has overflowed its stack");
    check("--profile lto", "", "fork", Ok(0), 55);
    check(
        "--profile lto",
        "-Ctarget-feature=+crt-static",
        "fork",
        Ok(0),
        55,
    );
}

#[test]
fn a_signal_reaches_the_program_once() {
    let project = Project::fixture_as("endings", "signalled endings");
    for how in ["handle", "die"] {
        let mut command = project.profile(&format!("-- {how}"));
        // A shell has its background jobs ignore it.
        // SAFETY: the closure makes only a system call.
        unsafe { command.pre_exec(|| Ok(_ = libc::signal(libc::SIGINT, libc::SIG_DFL))) };
        let mut child = command
            .process_group(0)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .map(Result::unwrap);
        let pid = child.id().cast_signed();
        // SAFETY: no memory is involved.
        let send = |to, signal| assert_eq!(unsafe { libc::kill(to, signal) }, 0);
        assert_eq!(lines.next().unwrap(), "ready");
        // To the whole group, as a terminal sends it.
        send(-pid, libc::SIGINT);
        if how == "handle" {
            assert_eq!(lines.next().unwrap(), "interrupted");
            // This one comes after any copy of the first that is passed on.
            send(pid, libc::SIGUSR1);
            assert_eq!(lines.next().unwrap(), "1 in all");
        }
        assert_eq!(
            child.wait().unwrap().signal(),
            (how == "die").then_some(libc::SIGINT)
        );
        project
            .report("")
            .assert_calls(&[("endings::tick", 52_000)]);
    }
}

#[test]
fn a_thread_of_a_shared_library_is_counted() {
    let main = r#"unsafe extern "C" { safe fn on_new_thread(work: extern "C" fn()); }
        extern "C" fn work() { fib(5); }
        fn main() { on_new_thread(work) }"#;
    let project = Project::new(
        "called-back",
        "[profile.release]\nlto = true",
        &format!("{}{main}", crate::FIB),
    );
    let library = "#include <pthread.h>
        static void *begin(void *work) { ((void (*)(void))work)(); pthread_exit(0); }
        void on_new_thread(void *work) { pthread_t t; pthread_create(&t, 0, begin, work); pthread_join(t, 0); }";
    project.write("thread.c", library);
    success(&mut project.command("cc", "-shared -fPIC -pthread thread.c -o libthread.so"));
    let script = r#"fn main() {
        println!("cargo::rustc-link-search={}\ncargo::rustc-link-lib=thread", env!("CARGO_MANIFEST_DIR"))
    }"#;
    project.write("build.rs", script);
    success(project.profile("").env("LD_LIBRARY_PATH", &project.root));
    project.report("").assert_calls(&[("called_back::fib", 15)]);
}

const ALLOCATING: &str = "use std::hint::black_box;
    fn boxes() { for _ in 0..7 { black_box(Box::new(0_u64)); } grows(); }
    fn grows() { let mut all = black_box(Vec::<u8>::with_capacity(10)); all.reserve_exact(30); black_box(all); }
    async fn task() { black_box(vec![0_u8; 100]); Pause(true).await; black_box(vec![1_u8; 100]); }
    struct Pause(bool);
    impl Future for Pause {
        type Output = ();
        fn poll(mut self: std::pin::Pin<&mut Self>, _: &mut std::task::Context) -> std::task::Poll<()> {
            if std::mem::take(&mut self.0) { std::task::Poll::Pending } else { ().into() }
        }
    }
    fn drive() {
        let mut task = std::pin::pin!(task());
        while task.as_mut().poll(&mut std::task::Context::from_waker(std::task::Waker::noop())).is_pending() {
            black_box(Box::new(0_u8));
        }
    }
    fn main() { boxes(); std::thread::spawn(boxes).join().unwrap(); drive(); }\n";

const OWN_ALLOCATOR: &str = r#"struct Loud;
    unsafe impl std::alloc::GlobalAlloc for Loud {
        unsafe fn alloc(&self, layout: std::alloc::Layout) -> *mut u8 {
            unsafe extern "C" { safe fn putchar(byte: i32) -> i32; }
            if layout.size() == 100 { putchar(33); }
            unsafe { std::alloc::System.alloc(layout) }
        }
        unsafe fn dealloc(&self, memory: *mut u8, layout: std::alloc::Layout) {
            unsafe { std::alloc::System.dealloc(memory, layout) }
        }
    }
    #[cfg(windows)] #[global_allocator] static ALLOCATOR: Missing = Missing;
    #[global_allocator] #[cfg(target_os = "macos")] static ALLOCATOR: Missing = Missing;
    #[cfg(target_os = "linux")]
    #[global_allocator]
    /// The one that is used.
    pub(crate) static ALLOCATOR: Loud = Loud;"#;

#[test]
fn allocations_are_exact_under_any_allocator() {
    let manifest = "exclude = ['outer']\n[dependencies]\nouter = { path = 'outer' }";
    let project = Project::new("allocating", manifest, ALLOCATING);
    project.write(
        "outer/Cargo.toml",
        "[package]\nname = 'outer'\nedition = '2024'",
    );
    project.write("outer/src/lib.rs", OWN_ALLOCATOR);
    let check = |options: &str, output: &str| {
        let (run, report) = project.profiled(&format!("--allocations {options}"));
        assert_eq!(run.stdout, output);
        for (name, expected) in [
            ("boxes", [14, 112]),
            ("grows", [4, 80]),
            ("task", [2, 200]),
            ("drive", [1, 1]),
        ] {
            let row = report.row(&format!("allocating::{name}"));
            assert_eq!(
                [&row["allocations"], &row["allocated_bytes"]],
                expected,
                "{name}: {}",
                run.stderr
            );
        }
        report.assert_calls(&[("allocating::task", 1)]);
    };
    check("", "");
    project.write("src/main.rs", &format!("{ALLOCATING}{OWN_ALLOCATOR}"));
    check("", "!!");

    project.write("src/main.rs", &format!("{ALLOCATING}use outer as _;"));
    let (run, report) = project.profiled("--allocations");
    run.assert_says("if a dependency sets the global allocator, name it in --count-crate");
    assert!(report.row("allocating::boxes")["allocations"].is_null());
    check("--count-crate outer", "!!");
}
