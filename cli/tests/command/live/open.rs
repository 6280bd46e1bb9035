use std::fs::{self, File};
use std::io::{BufRead, BufReader};

use super::http::get;
use super::*;
use crate::common::{eventually, viewer};

/// Two segments, of which the second is cut.
fn write_segments(program: &Program) {
    let start = |name| {
        format!(
            r#"[{{"name":"thread_name","ph":"M","pid":1,"tid":2,"args":{{"name":"worker"}}}},
        {{"name":"{name}","cat":"","ph":"X","pid":1,"tid":2,"#
        )
    };
    fs::write(
        program.path("t.000001.json"),
        start("first") + r#""ts":1,"dur":1}]"#,
    )
    .unwrap();
    fs::write(
        program.path("t.000002.json"),
        start("second") + r#""ts":3,"dur":1},{"na"#,
    )
    .unwrap();
}

#[test]
fn only_the_trace_is_served_on_loopback_under_a_secret_path_until_it_is_loaded() {
    let program = program(|_| ());
    write_segments(&program);
    let mut child = ringtrace(
        &program,
        "open t.000001.json t.000002.json --ui http://localhost/</script>",
    )
    .spawn()
    .unwrap();
    let address = BufReader::new(child.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    let (host, secret) = address
        .strip_prefix("http://")
        .unwrap()
        .split_once('/')
        .unwrap();
    assert!(
        host.starts_with("127.0.0.1:") && secret.len() == 33,
        "{address}"
    );
    for path in [
        "/".into(),
        "/trace".into(),
        format!("/{secret}t.000001.json"),
        format!("/{secret}../t.000001.json"),
    ] {
        assert!(
            get(&format!("http://{host}{path}")).starts_with("HTTP/1.1 404"),
            "{path}"
        );
    }
    assert_eq!(get(&address).matches("</script>").count(), 1);
    let trace = get(&format!("{}trace", address.trim()));
    let events: Vec<serde_json::Value> =
        serde_json::from_str(trace.split_once("\r\n\r\n").unwrap().1).unwrap();
    assert_eq!(
        Vec::from_iter(events.iter().map(|event| &event["name"])),
        ["thread_name", "first", "second"]
    );
    assert!(finish(child).status.success());
}

#[test]
fn a_capture_goes_to_the_browser_that_the_environment_names() {
    let program = example_program();
    let running = Running::start(&program, &[]);
    let browser = program.path("browser");
    // Through `install`, so that no process that another test forks meanwhile has it open for writing.
    fs::write(
        program.path("script"),
        "#!/bin/sh\necho \"$1\" > address.tmp; mv address.tmp address",
    )
    .unwrap();
    let made = Command::new("install")
        .args([program.path("script"), browser.clone()])
        .status();
    assert!(made.unwrap().success());
    let child = running
        .command("capture PID --for 100ms --open")
        .env("BROWSER", browser)
        .spawn()
        .unwrap();
    eventually("the browser", || program.path("address").exists());
    let address = fs::read_to_string(program.path("address")).unwrap();
    assert!(get(&format!("{}trace", address.trim())).contains("process_name"));
    assert!(finish(child).status.success());
    running.end();
}

#[test]
fn a_trace_too_large_for_the_ui_gets_the_command_that_cuts_it() {
    let program = program(|_| ());
    File::create(program.path("huge.json"))
        .unwrap()
        .set_len(3 << 30)
        .unwrap();
    assert!(
        failure(ringtrace(&program, "open huge.json"))
            .contains("`ringtrace convert huge.json --from")
    );
}

#[test]
#[ignore = "needs node and tools/viewers/setup.sh --browser"]
fn perfetto_loads_it_in_a_real_browser() {
    let program = program(|_| ());
    write_segments(&program);
    let [picture, first, second] = ["ui.png", "t.000001.json", "t.000002.json"]
        .map(|name| program.path(name).display().to_string());
    for route in ["frame", "tab"] {
        let command = env!("CARGO_BIN_EXE_ringtrace");
        let tracks = viewer(
            "open.mjs",
            &[route, &picture, command, "open", &first, &second],
        );
        assert!(tracks.contains("worker 2"), "{route}: {tracks}");
    }
}
