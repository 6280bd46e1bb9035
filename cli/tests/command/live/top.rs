use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::process::ExitStatusExt;
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex};

use super::*;
use crate::common::eventually;

#[test]
fn a_pipe_gets_tables_from_a_socket_and_from_a_live_file_of_either_format() {
    let program = example_program();
    for (target, variables) in [
        ("PID", &[][..]),
        ("t.pftrace", &[("RINGTRACE_FILE", "t.pftrace")]),
        (
            "z.pftrace",
            &[("RINGTRACE_FILE", "z.pftrace"), ("RINGTRACE_COMPRESS", "1")],
        ),
        (
            "s.000001.json",
            &[
                ("RINGTRACE_FILE", "s.json"),
                ("RINGTRACE_ROTATE", "100kB,1000"),
            ],
        ),
    ] {
        let running = Running::start(&program, variables);
        let tables = running.succeed(&format!("top {target} -n 2 --sort name")).0;
        let last = &tables[tables.rfind("spans/s").unwrap()..];
        let row = |name: &str| {
            let row = last
                .lines()
                .find(|line| line.ends_with(&format!("  {name}")));
            Vec::from_iter(
                row.unwrap_or_else(|| panic!("{name} in {tables}"))
                    .split_whitespace(),
            )
        };
        let rate = |name| row(name)[0].parse::<f64>().unwrap();
        assert!(
            rate("job") > 0.0 && (rate("job") - rate("query")).abs() <= 1.5,
            "{tables}"
        );
        assert!(row("query")[4].ends_with("ms") && row("compact, on compactor")[0].ends_with('s'));
        assert!(
            rate("jobs done") >= rate("job") && last.contains("none dropped"),
            "{tables}"
        );
        assert!(!tables.contains('\u{1b}'));

        let mut until_the_end = running.command(&format!("top {target}")).spawn().unwrap();
        until_the_end
            .stdout
            .as_mut()
            .unwrap()
            .read_exact(&mut [0])
            .unwrap();
        running.end();
        assert!(text(&finish(until_the_end).stderr).contains("has ended"));
    }
    assert!(failure(ringtrace(&program, "top t.pftrace")).contains("use `ringtrace report`"));
}

/// A pseudo-terminal, and what an emulator shows for it.
struct Terminal {
    keys: File,
    device: File,
    emulator: Arc<Mutex<vt100::Parser>>,
}

impl Terminal {
    fn new() -> Self {
        let size = libc::winsize {
            ws_row: 24,
            ws_col: 100,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        let (mut keys, mut device) = (0, 0);
        // SAFETY: the pointers are to live values, and the new descriptors have no other owner.
        let (keys, device) = unsafe {
            assert_eq!(
                libc::openpty(&mut keys, &mut device, null_mut(), null(), &size),
                0
            );
            (File::from_raw_fd(keys), File::from_raw_fd(device))
        };
        let [rows, columns] = [size.ws_row, size.ws_col].map(|count| count.try_into().unwrap());
        let emulator = Arc::new(Mutex::new(vt100::Parser::new(rows, columns, 0)));
        let (mut output, shared) = (keys.try_clone().unwrap(), Arc::clone(&emulator));
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut bytes) {
                shared.lock().unwrap().process(&bytes[..count]);
            }
        });
        Self {
            keys,
            device,
            emulator,
        }
    }

    fn start(&self, mut command: Command) -> Child {
        command
            .stdin(self.device.try_clone().unwrap())
            .stdout(self.device.try_clone().unwrap());
        // SAFETY: the closure makes only system calls.
        unsafe {
            command.pre_exec(|| Ok(_ = (libc::setsid(), libc::ioctl(0, libc::TIOCSCTTY, 0))))
        };
        command.spawn().unwrap()
    }

    fn text(&self) -> String {
        self.emulator.lock().unwrap().screen().contents()
    }

    fn press(&self, keys: &str, then_shows: &str) {
        (&self.keys).write_all(keys.as_bytes()).unwrap();
        eventually(then_shows, || self.text().contains(then_shows));
    }

    fn is_restored(&self) -> bool {
        // SAFETY: `termios` is plain data, and the pointer is to a live value.
        let modes = unsafe {
            let mut modes = std::mem::zeroed();
            libc::tcgetattr(self.device.as_raw_fd(), &mut modes);
            modes.c_lflag
        };
        let emulator = self.emulator.lock().unwrap();
        modes & libc::ECHO != 0
            && !emulator.screen().alternate_screen()
            && !emulator.screen().hide_cursor()
    }
}

#[test]
fn on_a_terminal_keys_sort_filter_and_pause_and_every_ending_restores_it() {
    let program = example_program();
    let (running, terminal) = (Running::start(&program, &[]), Terminal::new());
    let top = terminal.start(running.command("top PID"));
    terminal.press("", "compact, on compactor");
    assert!(!terminal.is_restored());
    terminal.press("sssss", "sort: name");
    let place = |name| terminal.text().find(name).unwrap();
    assert!(place("  job") < place("  parse") && place("  parse") < place("  query"));
    terminal.press("/QUE\r", "filter: QUE ");
    assert!(terminal.text().contains("query") && !terminal.text().contains("parse"));
    terminal.press("\u{1b}", "parse");
    terminal.press(" ", "PAUSED, resume   q quit");
    let paused = terminal.text();
    std::thread::sleep(std::time::Duration::from_millis(1200));
    assert_eq!(terminal.text(), paused);
    terminal.press("q", "");
    assert!(finish(top).status.success());
    eventually("a restored terminal", || terminal.is_restored());

    let begin = || {
        let top = terminal.start(running.command("top PID"));
        eventually("the screen", || {
            !terminal.is_restored() && terminal.text().contains("q quit")
        });
        top
    };
    for number in [libc::SIGTERM, libc::SIGHUP, libc::SIGINT] {
        let top = begin();
        signal(&top, number);
        assert_eq!(finish(top).status.signal(), Some(number));
        eventually("a restored terminal", || terminal.is_restored());
    }
    let top = begin();
    running.end();
    assert!(finish(top).status.success());
    eventually("a restored terminal", || terminal.is_restored());
}
