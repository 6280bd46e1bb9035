//! `ringtrace profile --heap`.

use std::os::unix::process::ExitStatusExt;
use std::process::Output;

use super::*;

const BOTH: &[&str] = &["peak_bytes", "live_bytes"];
const MAIN: &str =
    "mod holders;\nfn main() { holders::run(&std::env::args().nth(1).unwrap(), || {}) }\n";

/// A cargo project of the cases. `manifest` is added to its Cargo.toml, and `main` to its root.
fn project(manifest: &str, main: &str) -> Program {
    let folder = program(|_| {});
    let package = format!("[package]\nname = 'app'\nedition = '2024'\n{manifest}");
    write(&folder, "Cargo.toml", &package);
    write(&folder, "src/main.rs", &(MAIN.to_owned() + main));
    write(&folder, "src/holders.rs", include_str!("../holders.rs"));
    folder
}

fn write(folder: &Program, file: &str, text: &str) {
    let path = folder.path(file);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// Saves `CASE.pprof`.
fn profile(folder: &Program, machine: Machine, options: &str, case: &str) -> Output {
    let mut command = command(
        folder,
        &format!("profile --heap --save {case}.pprof {options}-- {case}"),
    );
    command
        .env_remove("CARGO_TARGET_DIR")
        .env_remove("RUSTFLAGS")
        .env("RUST_BACKTRACE", "1");
    if machine == Machine::Container {
        let denied = [libc::SYS_perf_event_open, libc::SYS_ptrace];
        confine::unprivileged(confine::deny(&mut command, &denied));
    }
    let _load = Load::new(if machine == Machine::Busy { 4 } else { 0 });
    finish(command.spawn().unwrap())
}

/// Holds the profile of a case to what that has printed, and returns it.
#[track_caller]
fn check(folder: &Program, machine: Machine, options: &str, case: &str) -> Value {
    let output = profile(folder, machine, options, case);
    let has_run = match case {
        "killed" => output.status.signal() == Some(libc::SIGKILL),
        "out_of_memory" => output.status.signal() == Some(libc::SIGABRT),
        _ => output.status.success(),
    };
    assert!(has_run, "{}", text(&output.stderr));
    let heap = report(folder, &format!("{case}.pprof"));
    assert_as_printed(&heap, &text(&output.stdout), BOTH, 0.3);
    heap
}

#[test]
fn every_case_has_its_own_bytes() {
    let folder = project("", "");
    for (case, machine) in [
        "leak",
        "short_peak",
        "grows",
        "threads",
        "in_c",
        "killed",
        "child_first",
        "out_of_memory",
    ]
    .into_iter()
    .zip(MACHINES.into_iter().cycle())
    {
        check(&folder, machine, "", case);
    }
    let forks = check(&folder, Machine::Plain, "", "forks");
    BOTH.iter()
        .for_each(|key| assert_holds(&forks, key, "in_child", 80_000_000, 0.3));
    check(&folder, Machine::Plain, "--runs 3 ", "short_peak");

    // The same figures in every view.
    let top = |options| {
        ringtrace(
            &folder,
            &format!("report short_peak.pprof --top 1 {options}"),
        )
    };
    assert!(top("--flame peak.svg").contains("briefly (src/holders.rs:"));
    assert!(top("--sort live_bytes --flame live.svg").contains("afterwards (src/holders.rs:"));
    let [peak, live] =
        ["peak.svg", "live.svg"].map(|it| fs::read_to_string(folder.path(it)).unwrap());
    assert!(peak.contains("briefly") && !peak.contains("afterwards") && peak.contains("MB, "));
    assert!(live.contains("afterwards") && !live.contains("briefly"));
    let lines = ringtrace(&folder, "report grows.pprof --lines grows");
    let line = |code| {
        Vec::from_iter(
            lines
                .lines()
                .find(|it| it.contains(code))
                .unwrap()
                .split_whitespace(),
        )
    };
    assert_eq!(
        [line("all.push")[1], line("all.push")[5]],
        ["67.1MB", "0B"],
        "{lines}"
    );
    assert_eq!(
        [line("shrink_to_fit")[1], line("shrink_to_fit")[3]],
        ["0B", "40.0MB"],
        "{lines}"
    );
    assert!(ringtrace(&folder, "report grows.pprof --callers grows").contains("67.1MB"));

    let gate = |arguments| {
        finish(
            command(&folder, &format!("diff {arguments}"))
                .spawn()
                .unwrap(),
        )
    };
    let grown = gate("killed.pprof short_peak.pprof --fail-above peak_bytes=10%");
    assert!(
        grown.status.code() == Some(1)
            && text(&grown.stderr).contains("most of all in app::holders::briefly")
    );
    fs::copy(folder.path("killed.pprof"), folder.path("before.pprof")).unwrap();
    check(&folder, Machine::Plain, "", "killed");
    assert!(
        gate("before.pprof killed.pprof --fail-above live_bytes=10%")
            .status
            .success()
    );
    let refused = gate("before.pprof killed.pprof --fail-above time=10%");
    assert!(
        refused.status.code() == Some(2) && text(&refused.stderr).contains("it is of the heap")
    );
}

/// It never calls `malloc`, so only a wrapper can see it.
const BUMP: &str = "
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
pub struct Bump;
static mut MEMORY: [u8; 1 << 30] = [0; 1 << 30];
static USED: AtomicUsize = AtomicUsize::new(0);
unsafe impl std::alloc::GlobalAlloc for Bump {
    unsafe fn alloc(&self, layout: std::alloc::Layout) -> *mut u8 {
        let start = (&raw mut MEMORY).cast::<u8>().wrapping_add(USED.fetch_add(layout.size() + layout.align(), Relaxed));
        start.wrapping_add(start.align_offset(layout.align()))
    }
    unsafe fn dealloc(&self, _: *mut u8, _: std::alloc::Layout) {}
}
";
const SETS_IT: &str = "#[global_allocator]\nstatic ALLOCATOR: Bump = Bump;\n";

#[test]
fn any_global_allocator_is_seen_and_counts_once() {
    let of_dependency = project(
        "[dependencies]\nbump.path = 'bump'\n[workspace]\nexclude = ['bump']",
        "use bump as _;",
    );
    write(
        &of_dependency,
        "bump/Cargo.toml",
        "[package]\nname = 'bump'\nedition = '2021'",
    );
    write(
        &of_dependency,
        "bump/src/lib.rs",
        &(BUMP.to_owned() + SETS_IT),
    );
    let own = project(
        "[profile.release]\nlto = true\npanic = 'abort'",
        &(BUMP.to_owned() + SETS_IT),
    );
    let system = project(
        "",
        "#[global_allocator]\nstatic ALLOCATOR: std::alloc::System = std::alloc::System;",
    );
    for folder in [of_dependency, own, system] {
        check(&folder, Machine::Plain, "", "grows");
        check(&folder, Machine::Plain, "", "in_c");
    }
}

#[test]
fn a_static_program_has_its_malloc_wrapped() {
    let folder = project("", "");
    write(
        &folder,
        ".cargo/config.toml",
        "build.rustflags = ['-Ctarget-feature=+crt-static']",
    );
    // There, `strdup` has a row of its own.
    let printed = text(&profile(&folder, Machine::Plain, "", "in_c").stdout);
    let heap = report(&folder, "in_c.pprof --frames workspace");
    assert_as_printed(&heap, &printed, BOTH, 0.0);
    assert!(!heap["warnings"].to_string().contains("shared libraries"));
    check(&folder, Machine::Plain, "", "threads");
}

#[test]
fn what_bypasses_a_programs_own_malloc_is_said_to_be_unknown() {
    let folder = project("[dependencies]\nown.path = 'own'", "use own as _;");
    let manifest = "[package]\nname = 'own'\nedition = '2024'";
    write(&folder, "own/Cargo.toml", manifest);
    let malloc = "
        unsafe extern \"C\" { safe fn __libc_malloc(size: usize) -> *mut u8; }
        #[unsafe(no_mangle)]
        extern \"C\" fn malloc(size: usize) -> *mut u8 { __libc_malloc(size) }
        #[used]
        static LINKS_THIS_FILE: u8 = 0;";
    write(&folder, "own/src/lib.rs", malloc);
    let warnings = check(&folder, Machine::Plain, "", "grows")["warnings"].to_string();
    assert!(
        warnings.contains("what shared libraries allocate is unknown"),
        "{warnings}"
    );
}

#[test]
#[ignore = "needs go"]
fn go_finds_both_figures() {
    let folder = project("", "");
    check(&folder, Machine::Plain, "", "grows");
    for (option, bytes) in [
        ("-top", "67108864B"),
        ("-sample_index=live_bytes", "40000000B"),
    ] {
        let mut go = Command::new("go");
        go.args(["tool", "pprof", "-top", "-unit=B", option])
            .arg(folder.path("grows.pprof"));
        let table = text(&go.output().unwrap().stdout);
        assert!(
            table
                .lines()
                .any(|it| it.contains(bytes) && it.ends_with("holders::grows")),
            "{table}"
        );
    }
}
