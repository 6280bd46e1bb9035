//! The socket, as its protocol describes it. The command's tests have the usual cases.

use std::fs;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::time::Duration;

use ringtrace::{Stream, WhenFull, is_enabled, span};
use serde_json::{Value, json};

use crate::common::{Trace, eventually, isolated, listing, program, text};
use crate::*;

/// Has the socket go into this process's own folder, and returns its path.
fn socket_path() -> PathBuf {
    let here = std::env::current_dir().unwrap();
    // SAFETY: no other thread of this process uses the environment.
    unsafe { std::env::set_var("XDG_RUNTIME_DIR", &here) };
    here.join(format!("ringtrace/{}.sock", std::process::id()))
}

fn listen() -> PathBuf {
    let path = socket_path();
    ringtrace::listen().unwrap();
    path
}

struct Client(BufReader<UnixStream>);

impl Client {
    fn send(path: &PathBuf, line: &[u8]) -> (Self, Value) {
        let mut stream = BufReader::new(UnixStream::connect(path).unwrap());
        let _ = stream.get_mut().write_all(line);
        let mut answer = String::new();
        stream.read_line(&mut answer).unwrap();
        (Self(stream), serde_json::from_str(&answer).unwrap())
    }

    fn ask(path: &PathBuf, mut request: Value) -> (Self, Value) {
        request["version"] = json!(1);
        Self::send(path, format!("{request}\n").as_bytes())
    }

    fn capture(path: &PathBuf, mut options: Value) -> Self {
        options["request"] = json!("capture");
        let (client, answer) = Self::ask(path, options);
        assert!(answer["error"].is_null(), "{answer}");
        client
    }

    fn finish(mut self) -> Trace {
        let _ = self.0.get_ref().shutdown(Shutdown::Write);
        let mut bytes = Vec::new();
        self.0.read_to_end(&mut bytes).unwrap();
        Trace::parse(&bytes)
    }
}

#[test]
fn the_gate_is_open_from_the_first_client_to_the_last_and_the_program_sees_no_stream() {
    isolated(|| {
        let path = listen();
        ringtrace::listen().unwrap();
        assert!(
            Client::ask(&path, json!({ "request": "hello" })).1["name"].is_string()
                && !is_enabled()
        );
        let db = Client::capture(&path, json!({ "categories": "db" }));
        let open = span("open");
        drop(span!("before", cat = "app"));
        let all = Client::capture(&path, json!({}));
        assert!(Stream::current().is_none());
        ringtrace::stop_streaming().unwrap();
        drop(span!("query", cat = "db"));
        drop(span!("render", cat = "app"));
        assert_eq!(db.finish().outline(), ["X query", "B open"]);
        assert!(is_enabled());
        assert_eq!(all.finish().outline(), ["X query", "X render", "B open"]);
        eventually("a closed gate", || !is_enabled());
        drop(open);
        assert!(
            Client::capture(&path, json!({}))
                .finish()
                .outline()
                .is_empty()
        );
    });
}

#[test]
fn a_client_that_does_not_read_loses_its_own_events_and_the_file_is_as_it_would_be() {
    isolated(|| {
        const SPANS: u64 = 400_000;
        let path = listen();
        let stream = Stream::builder(TRACE)
            .when_full(WhenFull::Wait)
            .start()
            .unwrap();
        let stalled = Client::capture(&path, json!({ "thread_states": true }));
        (0..SPANS).for_each(|_| drop(span("step")));
        ringtrace::flush_trace().unwrap();
        let captured = stalled.finish();
        assert!(captured.dropped() > 0);
        assert_eq!(captured.count() + captured.dropped(), SPANS);
        assert!(is_enabled());
        ringtrace::stop_streaming().unwrap();
        assert_eq!((stream.written(), stream.dropped()), (SPANS, 0));
        assert!(
            !fs::read_to_string(TRACE)
                .unwrap()
                .contains("ringtrace.state")
        );
    });
}

#[test]
fn a_stream_that_starts_or_stops_ends_a_capture_whole() {
    isolated(|| {
        let path = listen();
        let first = Client::capture(&path, json!({}));
        ringtrace::instant("first");
        on_request(64).start().unwrap();
        let second = Client::capture(&path, json!({}));
        ringtrace::instant("second");
        assert_eq!(first.finish().outline(), ["i first"]);
        assert_eq!(stopped().outline(), ["i second"]);
        assert_eq!(second.finish().outline(), ["i second"]);
        assert!(!is_enabled());
    });
}

#[test]
fn a_confused_client_and_one_too_many_are_told_why() {
    isolated(|| {
        let path = listen();
        let refusal = |line: &str| Client::send(&path, line.as_bytes()).1["error"].to_string();
        for (line, cause) in [
            ("GET / HTTP/1.1\n", "not JSON"),
            ("{\"version\":2}\n", "the client has 2"),
            ("{\"version\":1,\"request\":\"run\"}\n", "no request"),
            (
                "{\"version\":1,\"request\":\"capture\",\"categories\":7}\n",
                "wrong type",
            ),
            (
                "{\"version\":1,\"request\":\"capture\",\"categories\":\"*\"}\n",
                "not a category",
            ),
            (
                "{\"version\":1,\"request\":\"recent\"}\n",
                "no flight recorder",
            ),
            (&"x".repeat(5000), "longer than 4096"),
            ("{", "within 2 s"),
        ] {
            assert!(refusal(line).contains(cause), "{line}");
        }
        assert!(!is_enabled());
        let capture = "{\"version\":1,\"request\":\"capture\"}\n";
        ringtrace::set_enabled(true);
        assert!(refusal(capture).contains("would take its events"));
        ringtrace::set_enabled(false);
        assert!(refusal(capture).contains("would take its events"));
        ringtrace::drain();

        let mut clients = Vec::new();
        eventually("eight clients", || {
            let (client, answer) = Client::send(&path, capture.as_bytes());
            clients.extend(answer["error"].is_null().then_some(client));
            clients.len() == 8
        });
        assert!(refusal(capture).contains("8 clients already"));
        drop(clients);
        eventually("a closed gate", || !is_enabled());
    });
}

#[test]
fn the_folder_must_be_private_and_a_stale_socket_is_replaced_and_the_new_one_removed_at_exit() {
    let program = program(|_| {
        let path = socket_path();
        let set_mode =
            |mode| fs::set_permissions("ringtrace", fs::Permissions::from_mode(mode)).unwrap();
        fs::create_dir("elsewhere").unwrap();
        std::os::unix::fs::symlink("elsewhere", "ringtrace").unwrap();
        assert!(
            ringtrace::listen()
                .unwrap_err()
                .to_string()
                .contains("is not a folder")
        );
        fs::remove_file("ringtrace").unwrap();
        fs::create_dir("ringtrace").unwrap();
        set_mode(0o755);
        assert_eq!(
            ringtrace::listen().unwrap_err().kind(),
            ErrorKind::PermissionDenied
        );
        set_mode(0o700);
        drop(UnixListener::bind(&path).unwrap());
        // SAFETY: as in `socket_path`.
        unsafe { std::env::set_var("RINGTRACE_LISTEN", "1") };
        assert!(!ringtrace::init_from_env());
        Client::capture(&path, json!({})).finish();
    });
    let output = program.run("");
    assert!(output.status.success(), "{}", text(&output.stderr));
    assert!(listing(program.path("ringtrace")).is_empty());
}

/// Runs `body` in a forked child, which then exits as usual. Returns its exit status.
fn in_child(body: impl FnOnce() -> bool) -> i32 {
    // SAFETY: the child uses only the library, the allocator and system calls.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            libc::exit((!body()).into());
        }
        libc::waitpid(child, &mut status, 0);
        status
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_forked_child_keeps_none_of_its_parents_sockets_and_leaves_them_working() {
    isolated(|| {
        let sockets = || {
            let links = fs::read_dir("/proc/self/fd")
                .unwrap()
                .flat_map(|it| fs::read_link(it.unwrap().path()));
            links
                .filter(|link| link.to_string_lossy().starts_with("socket:"))
                .count()
        };
        let (before, path) = (sockets(), listen());
        let client = Client::capture(&path, json!({}));
        // The one more is the client's own end.
        assert_eq!(
            in_child(|| !is_enabled() && sockets() == before + 1 && ringtrace::listen().is_ok()),
            0
        );
        assert_eq!(listing("ringtrace").len(), 1);
        ringtrace::instant("after");
        assert_eq!(client.finish().outline(), ["i after"]);
    });
}

#[test]
#[ignore = "needs root"]
fn another_user_is_refused_even_through_an_open_folder() {
    // SAFETY: it takes no arguments.
    assert_eq!(unsafe { libc::geteuid() }, 0, "this test needs root");
    isolated(|| {
        let path = listen();
        for opened in [path.as_path(), "ringtrace".as_ref(), ".".as_ref()] {
            fs::set_permissions(opened, fs::Permissions::from_mode(0o777)).unwrap();
        }
        let relative = PathBuf::from("ringtrace").join(path.file_name().unwrap());
        let is_refused = || {
            // SAFETY: it takes no pointer.
            assert_eq!(unsafe { libc::setuid(65534) }, 0);
            let answer = Client::ask(&relative, json!({ "request": "capture" })).1;
            answer["error"] == "the program belongs to another user"
        };
        assert_eq!(in_child(is_refused), 0);
        assert!(!is_enabled());
    });
}

#[test]
fn the_recent_window_is_sent_without_counting_as_a_dump() {
    isolated(|| {
        let path = listen();
        let stream = Stream::flight_recorder(Duration::from_secs(600), 1 << 20)
            .start()
            .unwrap();
        instants(3);
        let _open = span("open");
        let trace = Client::ask(&path, json!({ "request": "recent" }))
            .0
            .finish();
        assert_eq!(trace.outline(), ["i tick", "i tick", "i tick", "B open"]);
        assert_eq!(stream.written(), 0);
    });
}

#[test]
fn a_program_that_begins_to_record_for_itself_ends_the_capture_and_gets_all_its_events() {
    isolated(|| {
        let path = listen();
        for waits in [false, true] {
            let mut client = Client::capture(&path, json!({ "categories": "db" }));
            assert!(!ringtrace::set_enabled(false) && is_enabled());
            let was_on = ringtrace::set_enabled(true);
            (0..100).for_each(|_| drop(span!("own", cat = "app")));
            if waits {
                client.0.read_to_end(&mut Vec::new()).unwrap();
            }
            assert_eq!(ringtrace::snapshot_default_buffer().len(), 100);
            assert!(ringtrace::set_enabled(was_on) && !is_enabled());
            ringtrace::drain();
        }
    });
}

#[test]
fn the_listener_reserves_no_descriptor_and_can_be_started_again_after_it_was_closed() {
    isolated(|| {
        let path = listen();
        pause(50);
        for descriptor in 3..20 {
            // SAFETY: nothing but the listener has these in this process.
            assert_eq!(unsafe { libc::dup2(2, descriptor) }, descriptor);
        }
        ringtrace::listen().unwrap();
        (0..2).for_each(|_| drop(Client::capture(&path, json!({})).finish()));
    });
}
