//! Every file that holds a trace's events is as private as the trace.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::*;

fn make_private(path: &str) {
    fs::set_permissions(path, PermissionsExt::from_mode(0o600)).unwrap();
}

/// The files under `folder` that others can read.
fn readable(folder: &Path) -> Vec<String> {
    let of = |name: String| match folder.join(&name) {
        path if path.is_dir() => readable(&path),
        path => Vec::from_iter(
            (path.metadata().unwrap().permissions().mode() & 0o044 != 0).then_some(name),
        ),
    };
    listing(folder).into_iter().flat_map(of).collect()
}

#[test]
fn what_the_library_writes_beside_a_private_trace_is_private() {
    let program = program(|case| {
        // SAFETY: it has no preconditions.
        unsafe { libc::umask(0o022) };
        fs::create_dir(case)
            .and_then(|()| std::env::set_current_dir(case))
            .unwrap();
        fs::write("t.json", "").unwrap();
        if !matches!(case, "later" | "public") {
            make_private("t.json");
        }
        let recorder = Stream::flight_recorder(Duration::from_secs(10), 1 << 20);
        let recorder = recorder.dump_when_slower_than("slow", MS, "dumps/slow.json");
        let file = match case {
            "segments" => Stream::builder("t.json").rotate(2048, 100).gzip(true),
            _ => Stream::builder("t.json").black_box(case != "removed"),
        };
        let stream = file.also(recorder).start().unwrap();
        assert!(matches!(case, "later" | "public") || readable(".".as_ref()).is_empty());
        match case {
            "later" => make_private("t.json"),
            "removed" => fs::remove_file("t.json").unwrap(),
            _ => {}
        }
        ringtrace::flush_trace().unwrap();
        drop((ringtrace::span("slow"), thread::sleep(2 * MS)));
        (0..100).for_each(|_| ringtrace::instant("tick"));
        stream.dump("dump.json").unwrap();
        ringtrace::save_trace("saved.json").unwrap();
        let has_black_box = fs::exists("t.json.blackbox").unwrap();
        assert!(
            !has_black_box
                || readable(".".as_ref()).contains(&"t.json.blackbox".into()) == (case == "public")
        );
    });
    for case in ["black box", "later", "removed", "segments", "public"] {
        Machine::Plain.run(&program, case);
        let files = readable(&program.path(case));
        assert_eq!(
            files.len(),
            if case == "public" { 4 } else { 0 },
            "{case}: {files:?}"
        );
        assert!(listing(program.path(case)).len() >= 4);
    }
}

#[test]
fn what_the_command_makes_of_a_private_trace_is_private() {
    let program = program(|_| {
        Stream::builder("t.json").start().unwrap();
        drop(ringtrace::span("secret"));
        make_private("t.json");
        fs::write("replaced.json", "").unwrap();
    });
    Machine::Plain.run(&program, "");
    for arguments in [
        "repair t.json -o replaced.json",
        "merge t.json -o merged.json.gz",
        "convert t.json -o t.pftrace",
        "convert t.json -o t.parquet",
        "convert t.json -o folder/",
        "report t.json --flame report.svg",
        "diff t.json t.pftrace --flame diff.svg",
    ] {
        ringtrace(&program, arguments);
    }
    assert_eq!(listing(program.path("")).len(), 8);
    assert_eq!(readable(&program.path("")), [""; 0]);
}

#[test]
fn a_flame_graph_has_the_programs_arguments_only_if_asked() {
    let program = program(|_| {
        ringtrace::init_from_env();
        drop(ringtrace::span("work"));
    });
    for is_asked in [false, true] {
        let mut command = program.command("");
        command.arg("token=hunter2").env("FLAME_GRAPH", "flame.svg");
        command.envs(is_asked.then_some(("RINGTRACE_KEEP_ARGS", "1")));
        Machine::Plain.run_command(&program, command);
        let graph = fs::read_to_string(program.path("flame.svg")).unwrap();
        assert!(graph.contains("truth-") && graph.contains("hunter2") == is_asked);
    }
}

#[test]
fn a_childs_trace_and_a_capture_are_as_private_as_the_programs_trace() {
    let program = program(|case| {
        // SAFETY: it has no preconditions.
        unsafe { libc::umask(0o022) };
        ringtrace::init_from_env();
        if case != "child" {
            crate::live::tick_for_ever();
        }
    });
    let (folder, trace) = (program.path("traces"), program.path("traces/t.json"));
    fs::create_dir(&folder)
        .and_then(|()| fs::write(&trace, ""))
        .unwrap();
    make_private(trace.to_str().unwrap());
    let start = |case| {
        let mut command = program.command(case);
        command
            .env("RINGTRACE_FILE", &trace)
            .env("RINGTRACE_LISTEN", "1");
        command
            .env("XDG_RUNTIME_DIR", program.path(""))
            .spawn()
            .unwrap()
    };
    let mut parent = start("");
    eventually("the trace begins", || trace.metadata().unwrap().len() > 0);
    assert!(finish(start("child")).status.success());
    ringtrace(
        &program,
        &format!("capture {} --for 50ms -o traces/c.json", parent.id()),
    );
    parent.kill().and_then(|()| parent.wait()).unwrap();
    assert_eq!((listing(&folder).len(), readable(&folder)), (3, Vec::new()));
}
