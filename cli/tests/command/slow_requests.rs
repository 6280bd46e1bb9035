//! From a running program to the command's answer, and to what real Perfetto shows.
#![cfg(target_os = "linux")]

#[allow(dead_code, reason = "its `main`")]
#[path = "../../../examples/slow_requests.rs"]
mod example;

use std::process::Command;

use crate::common::confine::deny;
use crate::common::{Program, finish, listing, perfetto, program, text, viewer};
use serde_json::{Value, json};

fn ringtrace(program: &Program, arguments: &str) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringtrace"));
    let output = command
        .args(arguments.split(' '))
        .current_dir(program.path(""))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
    text(&output.stdout)
}

#[test]
fn one_command_names_each_slow_request_and_its_cause() {
    let service = program(|path| example::run(path).unwrap());
    for (folder, file) in [
        ("exact", "slow.json"),
        ("binary", "slow.pftrace"),
        ("denied", "slow.json"),
    ] {
        let mut command = service.command(&format!("{folder}/{file}"));
        if folder == "denied" {
            deny(&mut command, &[libc::SYS_perf_event_open]);
        }
        let output = finish(command.spawn().unwrap());
        assert!(output.status.success(), "{}", text(&output.stderr));
        let dumps = listing(service.path(folder))
            .into_iter()
            .map(|name| format!("{folder}/{name}"));
        let dumps = Vec::from_iter(dumps);
        assert!(dumps.len() > 1);
        let report = ringtrace(
            &service,
            &format!("report {} --slowest request --json", dumps.join(" ")),
        );
        let report: Value = serde_json::from_str(&report).unwrap();
        assert_eq!(report["calls"], 100);

        // On a busy machine a spin is preempted for much of its time.
        for (id, route, child, classes) in [
            (20, "/render", "render_page", &["running", "preempted"][..]),
            (45, "/config", "read_config", &["blocked"]),
            (70, "/account", "lock_accounts", &["blocked"]),
            (95, "/search", "query_index", &["awaiting"]),
        ] {
            let mut calls = report["slowest"].as_array().unwrap().iter();
            let call = calls.find(|call| call["args"] == json!({ "id": id, "route": route }));
            let call = call.unwrap_or_else(|| panic!("{route} in {report:#}"));
            assert!(
                classes.iter().any(|class| call["mostly"] == *class),
                "{call:#}"
            );
            assert_eq!(call["children"][0]["name"], child, "{call:#}");
        }
    }
}

#[test]
#[ignore = "needs node and tools/viewers/setup.sh --browser"]
fn perfetto_shows_each_threads_states_in_the_next_row() {
    let service = program(|path| example::run(path).unwrap());
    for format in ["json", "pftrace"] {
        assert!(service.run(&format!("slow.{format}")).status.success());
        let path = service.path(&format!("slow.last.{format}"));
        let [states, lives] = perfetto(
            &path,
            [
                "with on_thread as (select s.name, ts, dur, tid from slice s
                   join thread_track t on t.id = s.track_id join thread using (utid))
                 select span.name, state.name from on_thread span join on_thread state on state.tid = span.tid + 1
                 where span.name in ('read_config', 'lock_accounts') and span.dur > 1e8
                   and span.ts + span.dur / 2 between state.ts and state.ts + state.dur order by 1",
                "select count(*) from slice where name = 'request' and track_id not in (select id from thread_track)",
            ],
        );
        assert_eq!(
            states,
            json!([["lock_accounts", "blocked"], ["read_config", "blocked"]])
        );
        assert_eq!(lives, json!([[100]]));

        let picture = service.path("ui.png");
        let rows = viewer(
            "ui-shot.mjs",
            &[path.to_str().unwrap(), picture.to_str().unwrap()],
        );
        let rows = Vec::from_iter(rows.lines().filter_map(|row| row.split(" > ").nth(1)));
        let backup = rows
            .iter()
            .position(|row| row.starts_with("backup"))
            .unwrap();
        let tid = rows[backup].rsplit(' ').next().unwrap();
        assert!(
            rows[backup + 1].starts_with(&format!("thread {tid}: state")),
            "{rows:?}"
        );
    }
}

#[test]
#[ignore = "needs node and tools/viewers/setup.sh"]
fn an_arrow_crosses_processes_and_survives_a_merge() {
    let peer = program(|case| {
        let (path, header) = case.split_once(' ').unwrap();
        ringtrace::Stream::builder(path).start().unwrap();
        let _span = ringtrace::span(if header.is_empty() { "call" } else { "serve" });
        // An arrow of its own too, under an id that the other process also uses.
        ringtrace::flow("local").finish();
        match header.parse::<ringtrace::FlowId>() {
            Ok(id) => id.finish(),
            Err(_) => eprint!("{}", ringtrace::remote_flow().unwrap()),
        }
    });
    let header = text(&peer.run("client.json ").stderr);
    assert!(
        peer.run(&format!("server.pftrace {header}"))
            .status
            .success()
    );
    for merged in ["both.json", "both.pftrace"] {
        ringtrace(
            &peer,
            &format!("merge client.json server.pftrace -o {merged}"),
        );
        let query = "select a.name, b.name from flow join slice a on a.id = slice_out
                     join slice b on b.id = slice_in where a.name != b.name";
        assert_eq!(
            perfetto(peer.path(merged), [query]),
            [json!([["call", "serve"]])]
        );
    }
    for alone in ["client.json", "server.pftrace"] {
        assert_eq!(
            perfetto(peer.path(alone), ["select count(*) from slice"]),
            [json!([[1]])]
        );
    }
}
