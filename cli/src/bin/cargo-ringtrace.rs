//! `cargo ringtrace`, which is the `ringtrace` beside this program.

use std::env;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let own = env::current_exe().unwrap_or_default();
    let program = own
        .with_file_name("ringtrace")
        .with_extension(env::consts::EXE_EXTENSION);
    // Cargo gives the subcommand's name first.
    let mut words = env::args_os().skip(1).peekable();
    words.next_if(|word| word == "ringtrace");
    let mut command = Command::new(&program);
    command.args(words);

    #[cfg(unix)]
    let error = std::os::unix::process::CommandExt::exec(&mut command);
    #[cfg(not(unix))]
    let error = {
        // The console sends Ctrl-C to the command too, which then has work to finish.
        let _ = ctrlc::set_handler(|| {});
        match command.status() {
            Ok(status) => std::process::exit(status.code().unwrap_or(1)),
            Err(error) => error,
        }
    };
    eprintln!("ringtrace: cannot run {}: {error}", program.display());
    ExitCode::FAILURE
}
