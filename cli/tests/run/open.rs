//! `--open`, and `ringtrace open` on a saved profile.

#[path = "../command/live/http.rs"]
mod http;

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::project::Project;

/// What the command serves at the address that it prints, followed by `file`. Also its exit code.
fn served(project: &Project, arguments: &str, file: &str) -> (String, Option<i32>) {
    let mut command = project.ringtrace(arguments);
    command.envs(["DISPLAY", "WAYLAND_DISPLAY", "BROWSER"].map(|name| (name, "")));
    let (output, input) = std::io::pipe().unwrap();
    command
        .stdin(Stdio::null())
        .stdout(input.try_clone().unwrap());
    let mut child = command.stderr(input).spawn().unwrap();
    drop(command);
    let mut lines = BufReader::new(output).lines().map(Result::unwrap);
    let address = lines.find_map(|line| Some(line[line.find("http://")?..].to_owned()));
    let response = http::get(&(address.unwrap() + file));
    (response, child.wait().unwrap().code())
}

#[test]
fn what_was_made_is_shown_and_the_exit_status_stays_the_programs() {
    let main = "fn spin() { let began = std::time::Instant::now(); while began.elapsed().as_millis() < 300 {} }
        fn main() { spin(); std::process::exit(7) }";
    let project = Project::new("opened", "", main);
    let mut cases = vec![
        ("run -q --open", "", "image/svg+xml", 7),
        ("run -q --open --trace out.json", "trace", r#""ph":"X""#, 7),
    ];
    if cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        cases.push(("profile -q --open --save out.pprof", "", "image/svg+xml", 7));
        cases.push(("open out.pprof", "", "image/svg+xml", 0));
    }
    for (arguments, file, kind, code) in cases {
        let (response, status) = served(&project, arguments, file);
        assert!(
            response.contains(kind) && response.contains("spin"),
            "{arguments}"
        );
        assert_eq!(status, Some(code), "{arguments}");
    }
}
