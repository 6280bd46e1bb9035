//! Programs that die in many ways.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;

use ringtrace::{finalize_on_signals, instrument, profile, span};

use crate::exit::{self, Ending};
use crate::os::{Subsystem, say};
use crate::profiled::{Named, argument, named, sleep_ms};

pub const ALL: &[Named] = named![
    armed,
    unarmed,
    graceful,
    recovering,
    chained,
    forking,
    two_copies,
    borrowed_mask,
    hanging_hook,
    returning,
    broken_pipe,
    interrupted,
];

/// Starts the profile, and leaves a worker inside a span.
fn begin() {
    profile::start();
    let (entered, wait) = mpsc::channel();
    thread::spawn(move || {
        let _span = span("worker");
        entered.send(()).unwrap();
        sleep_ms(600_000);
    });
    wait.recv().unwrap();
}

#[instrument]
fn overflow(depth: u64) -> u64 {
    if black_box(true) {
        black_box(overflow(depth + 1))
    } else {
        depth
    }
}

/// Fresh memory: a private page, or a page of an empty file.
fn map(access: c_int, file: Option<std::fs::File>) -> *mut u8 {
    use std::os::fd::AsRawFd;

    let (kind, fd) = match &file {
        Some(file) => (libc::MAP_SHARED, file.as_raw_fd()),
        None => (libc::MAP_PRIVATE | libc::MAP_ANON, -1),
    };
    // SAFETY: the kernel chooses the address.
    let page = unsafe { libc::mmap(null_mut(), 4096, access, kind, fd, 0) };
    assert_ne!(page, libc::MAP_FAILED);
    page.cast()
}

fn touch(page: *mut u8) {
    // SAFETY: the page is this program's. The write faults, which is the point.
    unsafe { page.write_volatile(1) };
}

fn segfault() {
    touch(map(libc::PROT_NONE, None));
}

/// Ends in the way that the argument names; by default, waits for a signal.
#[instrument]
fn doomed() {
    sleep_ms(20);
    match &*argument() {
        "abort" => std::process::abort(),
        "panic that aborts" => {
            extern "C" fn cannot_unwind() {
                panic!("the last words");
            }
            cannot_unwind();
        }
        "segfault" => segfault(),
        "segfault with the locks" => {
            let _locks = (std::io::stdout().lock(), std::io::stderr().lock());
            segfault();
        }
        "bus error" => touch(map(libc::PROT_WRITE, Some(tempfile::tempfile().unwrap()))),
        // SAFETY: it traps.
        #[cfg(target_arch = "x86_64")]
        "illegal instruction" => unsafe { std::arch::asm!("ud2") },
        // SAFETY: `raise` has no preconditions.
        #[cfg(not(target_arch = "x86_64"))]
        "illegal instruction" => drop(unsafe { libc::raise(libc::SIGILL) }),
        "overflow" => drop(overflow(0)),
        "overflow on a thread" => drop(thread::spawn(|| overflow(0)).join()),
        _ => {
            println!("ready");
            sleep_ms(600_000);
        }
    }
}

fn armed() {
    finalize_on_signals().unwrap();
    begin();
    finalize_on_signals().unwrap();
    doomed();
}

fn unarmed() {
    begin();
    doomed();
}

/// Installs a handler for SIGINT with a library, and returns the way to wait for it.
fn listen(library: &str) -> Box<dyn FnOnce()> {
    match library {
        "ctrlc" => {
            let (sender, receiver) = mpsc::channel();
            ctrlc::set_handler(move || sender.send(()).unwrap()).unwrap();
            Box::new(move || receiver.recv().unwrap())
        }
        "signal-hook" => {
            let mut signals = signal_hook::iterator::Signals::new([libc::SIGINT]).unwrap();
            Box::new(move || assert!(signals.forever().next().is_some()))
        }
        _ => {
            use tokio::signal::unix::{SignalKind, signal};
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_io()
                .build()
                .unwrap();
            let mut signals = runtime.block_on(async { signal(SignalKind::interrupt()).unwrap() });
            Box::new(move || runtime.block_on(signals.recv()).unwrap())
        }
    }
}

fn graceful() {
    let argument = argument();
    let (library, order) = argument.split_once(' ').unwrap();
    begin();
    if order == "after" {
        finalize_on_signals().unwrap();
    }
    let wait = listen(library);
    finalize_on_signals().unwrap();
    println!("ready");
    wait();
    sleep_ms(50);
    let _span = span("shutdown");
}

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// Returns the handler that was there.
fn handle(signal: c_int, handler: Handler) -> usize {
    // SAFETY: zeroes are a valid action, and the handler has the signature that the flag declares.
    unsafe {
        let [mut action, mut earlier]: [libc::sigaction; 2] = std::mem::zeroed();
        action.sa_sigaction = handler as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        if signal == libc::SIGSEGV {
            action.sa_flags |= libc::SA_ONSTACK;
        }
        assert_eq!(libc::sigaction(signal, &action, &mut earlier), 0);
        earlier.sa_sigaction
    }
}

/// Like a garbage collector, it takes faults in its stride.
fn recovering() {
    extern "C" fn unprotect(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
        // SAFETY: the address is the start of a page from `map`.
        unsafe { libc::mprotect((*info).si_addr(), 4096, libc::PROT_WRITE) };
    }
    handle(libc::SIGSEGV, unprotect);
    begin();
    finalize_on_signals().unwrap();
    segfault();
    let _span = span("shutdown");
}

/// Like a crash reporter, it passes faults on to the handler before it.
fn chained() {
    static EARLIER: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn pass_on(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
        // SAFETY: the library's handler has this signature.
        let earlier: Handler = unsafe { std::mem::transmute(EARLIER.load(Ordering::Relaxed)) };
        earlier(signal, info, context);
    }
    begin();
    finalize_on_signals().unwrap();
    EARLIER.store(handle(libc::SIGSEGV, pass_on), Ordering::Relaxed);
    doomed();
}

/// Prints the child's id and wait status.
fn forking() {
    begin();
    finalize_on_signals().unwrap();
    let parent = span("parent");
    // SAFETY: the other threads are asleep, and hold no lock.
    let child = unsafe { libc::fork() };
    if child == 0 {
        drop(parent);
        let _span = span("child");
        match &*argument() {
            "exit" => std::process::exit(3),
            "again" => finalize_on_signals().unwrap(),
            _ => {}
        }
        // SAFETY: `raise` has no preconditions.
        unsafe { libc::raise(libc::SIGTERM) };
        unreachable!();
    }
    let mut status = 0;
    // SAFETY: `status` is valid for writes.
    unsafe { libc::waitpid(child, &mut status, 0) };
    sleep_ms(50);
    let _span = span("shutdown");
    println!("{child} {status}");
}

fn two_copies() {
    begin();
    exit::register(Subsystem::Stream, |ending| {
        sleep_ms(50);
        // As a stream does with its writer.
        thread::spawn(|| ()).join().unwrap();
        say(format_args!("second copy: {ending:?}"));
    });
    let mut copies = [finalize_on_signals, exit::finalize_on_signals];
    if std::env::var_os("REVERSED").is_some() {
        copies.reverse();
    }
    copies.into_iter().for_each(|arm| arm().unwrap());
    doomed();
}

/// Like many programs, it changes only the handler of an action that it has read. A second copy comes next.
fn borrowed_mask() {
    extern "C" fn theirs(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
        say("called for no signal");
    }
    begin();
    finalize_on_signals().unwrap();
    // SAFETY: zeroes are a valid action, and the handler has the signature that the flags declare.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGFPE, std::ptr::null(), &mut action);
        action.sa_sigaction = theirs as Handler as usize;
        libc::sigaction(libc::SIGFPE, &action, null_mut());
    }
    exit::register(Subsystem::Stream, |_| say("second copy"));
    exit::finalize_on_signals().unwrap();
    doomed();
}

fn hanging_hook() {
    let mut hooks: [fn(Ending); 2] = [|_| sleep_ms(600_000), |_| say("not starved")];
    if std::env::var_os("REVERSED").is_some() {
        hooks.reverse();
    }
    exit::register(Subsystem::Profile, hooks[0]);
    exit::register(Subsystem::Stream, hooks[1]);
    exit::finalize_on_signals().unwrap();
    doomed();
}

/// `main` returns, or crashes too, while a worker's crash is being dealt with.
fn returning() {
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    exit::register(Subsystem::Stream, |_| {
        STARTED.store(1, Ordering::SeqCst);
        sleep_ms(200);
        say("finished");
    });
    exit::finalize_on_signals().unwrap();
    thread::spawn(segfault);
    while STARTED.load(Ordering::SeqCst) == 0 {
        sleep_ms(1);
    }
    if argument() == "segfault" {
        segfault();
    }
}

fn broken_pipe() {
    // SAFETY: the default action is always valid.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    begin();
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

/// An instrumented signal handler lands all over the profiler's own steps.
fn interrupted() {
    static HANDLED: AtomicUsize = AtomicUsize::new(0);
    #[instrument]
    extern "C" fn tick(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
        HANDLED.fetch_add(1, Ordering::Relaxed);
    }
    unsafe extern "C" {
        safe fn ualarm(first: u32, interval: u32) -> u32;
    }
    profile::start();
    handle(libc::SIGALRM, tick);
    ualarm(100, 100);
    let mut calls = 0;
    while HANDLED.load(Ordering::Relaxed) < 1000 {
        let _outer = span("outer");
        let _inner = span("inner");
        calls += 1;
    }
    ualarm(0, 0);
    println!("{calls}");
}
