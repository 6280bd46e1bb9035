//! Completions, in a real shell.
#![cfg(unix)]

use std::process::Command;

#[test]
fn bash_completes_subcommands_and_their_options() {
    let script = r#"eval "$("$0" completions bash)"
        offer() { COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _ringtrace ringtrace "${!#}" "${*: -2:1}"; echo "${COMPREPLY[*]}"; }
        offer ringtrace rep
        offer ringtrace report --slo"#;
    let mut bash = Command::new("bash");
    let output = bash
        .args(["-c", script, env!("CARGO_BIN_EXE_ringtrace")])
        .output()
        .unwrap();
    assert_eq!(
        str::from_utf8(&output.stdout),
        Ok("report repair\n--slowest\n")
    );
}
