//! Stacks in a stream: how they are turned on, and that they do the program no harm.

use std::hint::black_box;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use crate::live::{Listening, refresh};
use crate::*;

ringtrace::watch_waits!();

#[inline(never)]
fn crunch(time: Duration) {
    spin(time);
    black_box(());
}

#[inline(never)]
fn wait_for_ever(lock: &Mutex<()>) {
    drop(lock.lock());
}

fn start(file: &str) {
    Stream::builder(file).stacks(true).start().unwrap();
}

/// The CPU time in the samples that have this function.
fn sampled(program: &Program, file: &str, function: &str) -> u64 {
    let events: Vec<Value> =
        serde_json::from_slice(&fs::read(program.path(file)).unwrap()).unwrap();
    let samples = events
        .iter()
        .map(|it| &it["args"])
        .filter(|it| it["state"] == "running");
    let own = samples.filter(|it| it["stack"].as_str().unwrap().contains(function));
    own.map(|it| it["weight_ns"].as_u64().unwrap()).sum()
}

fn cpu_nanos() -> u64 {
    ringtrace_core::os::read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap()
}

/// Returns its CPU time.
fn work() -> u64 {
    let before = cpu_nanos();
    while cpu_nanos() - before < 300_000_000 {
        crunch(5 * MS);
    }
    cpu_nanos() - before
}

#[test]
fn the_advised_variable_gives_samples_with_lines_that_add_up_to_the_cpu_time() {
    let program = program(|_| {
        Stream::builder("t.json")
            .thread_states(true)
            .start()
            .unwrap();
        drop((ringtrace::span("nap"), thread::sleep(300 * MS)));
        tell(thread::spawn(work).join().unwrap().into());
    });
    Machine::Plain.run(&program, "");
    assert!(ringtrace(&program, "report t.json --slowest nap").contains("RINGTRACE_STACKS=1"));
    for machine in MACHINES {
        with_samples(|| {
            let mut command = program.command("");
            command.env("RINGTRACE_STACKS", "1");
            let truth = machine.run_command(&program, command).as_f64().unwrap();
            let share = sampled(&program, "t.json", "truth::stacks::crunch at ") as f64 / truth;
            assert!((0.6..1.4).contains(&share), "{share} on {machine:?}");
            let cause = &report(&program, "t.json --slowest nap")["slowest"][0]["cause"];
            assert!(
                cause["call"] == "sleep" && cause["place"].as_str().unwrap().contains("stacks.rs:"),
                "{cause:#}"
            );
        });
    }
}

#[test]
fn top_and_capture_show_where_a_program_already_hangs() {
    let program = program(|_| {
        static LOCK: Mutex<()> = Mutex::new(());
        ringtrace::listen().unwrap();
        let _held = LOCK.lock();
        thread::Builder::new()
            .name("stuck".into())
            .spawn(|| wait_for_ever(&LOCK))
            .unwrap();
        common::ready();
        common::linger();
    });
    let hung = Listening::start(&program, "");
    let pid = hung.0.id().to_string();
    refresh(&program, &pid, |it| {
        it.contains("stuck: waiting for a lock in truth::stacks::wait_for_ever")
    });
    eventually("a stack in a capture", || {
        ringtrace(
            &program,
            &format!("capture {pid} --stacks --for 500ms -o -"),
        )
        .contains("stacks::wait_for_ever")
    });
    eventually("the timers' end", || {
        fs::read(format!("/proc/{pid}/timers"))
            .unwrap_or_default()
            .is_empty()
    });
}

#[test]
fn no_call_is_interrupted_and_the_program_gets_no_signal() {
    let program = program(|_| {
        start("t.json");
        let (mut ours, mut theirs) = UnixStream::pair().unwrap();
        thread::spawn(move || while theirs.read(&mut [0; 4096]).unwrap() > 0 {});
        let (block, before) = (vec![0; 1 << 20], cpu_nanos());
        // SAFETY: the calls take numbers, and pointers to live values of their types, for which zeroes are valid.
        unsafe {
            let (mut all, epoll, mut event) = (
                std::mem::zeroed(),
                libc::epoll_create1(0),
                std::mem::zeroed(),
            );
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
            while cpu_nanos() - before < 500_000_000 {
                crunch(MS);
                assert_eq!(ours.write(&block).unwrap(), block.len());
                assert_eq!(libc::epoll_wait(epoll, &mut event, 1, 1), 0);
                let brief = libc::timespec {
                    tv_sec: 0,
                    tv_nsec: 1000,
                };
                assert_eq!(libc::sigtimedwait(&all, std::ptr::null_mut(), &brief), -1);
                assert_eq!(
                    std::io::Error::last_os_error().raw_os_error(),
                    Some(libc::EAGAIN)
                );
                // libc tells the other threads of this by the signal that the timers use.
                assert_eq!(libc::setegid(libc::getegid()), 0);
            }
            assert_eq!(libc::syscall(libc::SYS_close, -1), -1);
            assert_eq!(
                std::io::Error::last_os_error().raw_os_error(),
                Some(libc::EBADF)
            );
        }
    });
    for machine in MACHINES {
        machine.run(&program, "");
        assert!(sampled(&program, "t.json", "crunch") > 0);
    }
}

#[test]
fn time_in_the_kernel_is_not_given_to_the_code_after_it() {
    let program = program(|_| {
        start("t.json");
        let (mut random, mut bytes) = (fs::File::open("/dev/urandom").unwrap(), vec![1; 32 << 20]);
        let (_span, before) = (ringtrace::span("request"), cpu_nanos());
        while cpu_nanos() - before < 600_000_000 {
            random.read_exact(&mut bytes).unwrap();
        }
        crunch(30 * MS);
    });
    Machine::Plain.run(&program, "");
    let cause = &report(&program, "t.json --slowest request")["slowest"][0]["cause"];
    assert!(
        !cause.to_string().contains("crunch") || cause["kind"] == "too_few_cpus",
        "{cause:#}"
    );
}

#[test]
fn the_programs_own_signal_still_ends_a_read() {
    extern "C" fn nothing(_: i32) {}
    let program = program(|_| {
        start("t.json");
        let (mut ours, _theirs) = UnixStream::pair().unwrap();
        // SAFETY: the calls take numbers, and pointers to live values of their types, for which zeroes are valid. The
        // other thread's signals go to this one, which ends the process.
        unsafe {
            let (mut action, reader): (libc::sigaction, _) =
                (std::mem::zeroed(), libc::pthread_self());
            action.sa_sigaction = nothing as extern "C" fn(i32) as usize;
            libc::sigaction(libc::SIGRTMAX(), &action, std::ptr::null_mut());
            let (wanted, is_wanted) = std::sync::mpsc::channel();
            let tid = libc::gettid();
            thread::spawn(move || {
                for () in is_wanted {
                    let is_reading = || {
                        fs::read_to_string(format!("/proc/self/task/{tid}/syscall"))
                            .unwrap()
                            .starts_with("45 ")
                    };
                    while !is_reading() {
                        thread::yield_now();
                    }
                    libc::pthread_kill(reader, libc::SIGRTMAX());
                }
            });
            let before = cpu_nanos();
            while cpu_nanos() - before < 300_000_000 {
                wanted.send(()).unwrap();
                assert_eq!(
                    ours.read(&mut [0]).unwrap_err().kind(),
                    std::io::ErrorKind::Interrupted
                );
            }
        }
    });
    Machine::Plain.run(&program, "");
}

#[test]
fn a_forked_child_has_its_own_stacks_and_exec_takes_none_along() {
    let program = program(|_| {
        start("parent.json");
        work();
        // SAFETY: the child goes on with this thread alone, as the library allows.
        match unsafe { libc::fork() } {
            0 => {
                start("child.json");
                work();
                ringtrace::stop_streaming().unwrap();
                let mut shell = Command::new("sh");
                start("unfinished.json");
                let script = "n=0; while [ $n -lt 100000 ]; do n=$((n + 1)); done";
                panic!(
                    "{}",
                    std::os::unix::process::CommandExt::exec(shell.args(["-c", script]))
                );
            }
            child => {
                let mut status = -1;
                // SAFETY: `status` is valid for writes.
                unsafe { libc::waitpid(child, &mut status, 0) };
                assert_eq!(status, 0);
            }
        }
    });
    eventually("samples of both", || {
        Machine::Plain.run(&program, "");
        ["parent.json", "child.json"]
            .iter()
            .all(|it| (150_000_000..400_000_000).contains(&sampled(&program, it, "crunch")))
    });
}

#[test]
fn a_seccomp_filter_and_closed_descriptors_cost_at_most_the_stacks() {
    let program = program(|case| {
        start("t.json");
        work();
        if case == "closing" {
            let all = listing("/proc/self/fd")
                .into_iter()
                .map(|it| it.parse().unwrap());
            let is_binary = |it: &i32| {
                fs::read(format!("/proc/self/fd/{it}")).is_ok_and(|it| it.starts_with(b"\x7fELF"))
            };
            let binaries = Vec::from_iter(
                all.filter(|it| {
                    *it > 2
                        && fs::metadata(format!("/proc/self/fd/{it}")).is_ok_and(|it| it.is_file())
                })
                .filter(is_binary),
            );
            assert!(!binaries.is_empty());
            // SAFETY: the calls take numbers. That these descriptors are the library's is the point.
            unsafe {
                binaries
                    .iter()
                    .for_each(|it| assert_eq!(libc::dup2(2, *it), *it));
                work();
                ringtrace::stop_streaming().unwrap();
                thread::sleep(100 * MS);
                binaries
                    .iter()
                    .for_each(|it| assert_eq!(libc::close(*it), 0));
            }
        } else if case == "killing" {
            confine::kill_on(&[
                libc::SYS_timer_create,
                libc::SYS_timer_delete,
                libc::SYS_perf_event_open,
                libc::SYS_process_vm_readv,
            ]);
            thread::spawn(work).join().unwrap();
            work();
        }
    });
    for case in ["closing", "killing"] {
        eventually("samples from before and after", || {
            Machine::Plain.run(&program, case);
            sampled(&program, "t.json", "crunch") > 400_000_000
        });
    }
    let mut command = program.command("");
    let output = finish(
        confine::deny(&mut command, &[libc::SYS_timer_create])
            .spawn()
            .unwrap(),
    );
    assert!(
        output.status.success() && text(&output.stderr).contains("running threads have no stacks")
    );
}

#[test]
fn a_library_may_be_unloaded_and_overwritten_while_it_is_sampled() {
    let program = program(|_| {
        start("t.json");
        let is_named = || fs::read_to_string("t.json").unwrap().contains("in_plugin");
        // A library that is overwritten before the writer has come to it has no names.
        for round in (0..1000).take_while(|it| *it < 20 || !is_named()) {
            fs::write(
                "plugin.so",
                fs::read(["one.so", "two.so"][round % 2]).unwrap(),
            )
            .unwrap();
            // SAFETY: the library has this function, which is not used after the unload.
            unsafe {
                let library = libc::dlopen(c"./plugin.so".as_ptr(), libc::RTLD_NOW);
                std::mem::transmute::<*mut libc::c_void, extern "C" fn()>(libc::dlsym(
                    library,
                    c"in_plugin".as_ptr(),
                ))();
                assert_eq!(libc::dlclose(library), 0);
            }
        }
    });
    fs::write(
        program.path("plugin.c"),
        "void in_plugin(void) { for (volatile long n = 0; n < 50000000; n++); }",
    )
    .unwrap();
    for (file, level) in [("one.so", "-O0"), ("two.so", "-O2")] {
        let mut compiler = Command::new("cc");
        assert!(
            compiler
                .args(["-shared", "-fPIC", level, "plugin.c", "-o", file])
                .current_dir(program.path(""))
                .status()
                .unwrap()
                .success()
        );
    }
    Machine::Plain.run(&program, "");
    assert!(sampled(&program, "t.json", "in_plugin") > 0);
}

#[test]
fn a_killed_program_and_each_of_its_segments_show_where_it_hung() {
    let program = program(|case| {
        static LOCK: Mutex<()> = Mutex::new(());
        let stream = Stream::builder("t.json").stacks(true);
        match case {
            "segments" => stream.rotate(64 << 10, 1000),
            _ => stream.black_box(true),
        }
        .start()
        .unwrap();
        let _held = LOCK.lock();
        thread::spawn(|| (ringtrace::span("request"), wait_for_ever(&LOCK)).1);
        common::ready();
        // A kill in the middle of a write may find no trailer.
        if case != "segments" {
            common::linger();
        }
        loop {
            drop((ringtrace::span("tick"), thread::sleep(MS / 4)));
        }
    });
    let has_it = |file: &str| {
        fs::read_to_string(program.path(file)).is_ok_and(|it| it.contains("wait_for_ever"))
    };
    let place = |file: &str| {
        report(&program, &format!("{file} --slowest request"))["slowest"][0]["own_place"]["stack"]
            .to_string()
    };
    let hung = Listening::start(&program, "black box");
    eventually("its stack", || has_it("t.json"));
    // So that the wait is most of the request.
    thread::sleep(2000 * MS);
    drop(hung);
    ringtrace(&program, "recover t.json");
    assert!(place("t.json").contains("wait_for_ever"));

    let _hung = Listening::start(&program, "segments");
    eventually("later segments", || program.path("t.000012.json").exists());
    assert!(place("t.000010.json").contains("wait_for_ever"));
}
