//! Programs for `ringtrace profile` that measure their own truth. `rustc -O` builds this file alone, and the first argument
//! names a case. Each prints lines of `total FUNCTION NANOS` for CPU time, and `wait FUNCTION NANOS` for time blocked.

use std::ffi::{CString, c_char, c_void};
use std::hint::black_box;
use std::os::unix::process::CommandExt;
use std::sync::Barrier;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

unsafe extern "C" {
    safe fn clock_gettime(clock: i32, time: &mut [u64; 2]) -> i32;
    safe fn raise(signal: i32) -> i32;
    safe fn sigfillset(set: &mut [u64; 16]) -> i32;
    safe fn pthread_sigmask(how: i32, set: &[u64; 16], old: usize) -> i32;
    safe fn sigpending(set: &mut [u64; 16]) -> i32;
    safe fn epoll_create(size: i32) -> i32;
    safe fn epoll_wait(epoll: i32, events: &mut [u64; 2], count: i32, timeout: i32) -> i32;
    fn signal(signal: i32, handler: extern "C" fn(i32)) -> usize;
    fn prctl(option: i32, ...) -> i32;
    fn dlopen(path: *const c_char, flags: i32) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> Option<extern "C" fn(u64)>;
    fn dlclose(library: *mut c_void) -> i32;
}

/// A loop in the caller's own body, of about 2 ns a round.
macro_rules! spin {
    ($rounds:expr) => {{
        let (mut state, mut left): (u64, u64) = (line!().into(), $rounds);
        while left != 0 {
            state = (state ^ state >> 9).wrapping_mul(37) ^ left;
            left -= 1;
        }
        black_box(state);
    }};
}

/// The thread's CPU time in `work`.
#[inline(always)]
fn cpu(work: impl FnOnce()) -> u64 {
    let now = || {
        let mut time = [0; 2];
        clock_gettime(3, &mut time);
        time[0] * 1_000_000_000 + time[1]
    };
    let start = now();
    work();
    now() - start
}

#[inline(never)]
fn work(rounds: u64) {
    spin!(rounds);
}

#[inline(never)]
fn other_work(rounds: u64) {
    spin!(rounds);
}

/// It returns the time for which it was neither running nor ready to.
#[inline(never)]
fn idle() -> u64 {
    let busy = || {
        let text = fs::read_to_string("/proc/thread-self/schedstat").unwrap();
        text.split(' ')
            .take(2)
            .map(|it| it.parse::<u64>().unwrap())
            .sum::<u64>()
    };
    let (before, start) = (busy(), Instant::now());
    for _ in 0..100 {
        thread::sleep(Duration::from_millis(20));
    }
    (start.elapsed().as_nanos() as u64).saturating_sub(busy() - before)
}

#[inline(never)]
fn with_buffer(rounds: u64) {
    let buffer = black_box([0_u8; 70_000]);
    work(rounds);
    black_box(&buffer);
}

#[inline(never)]
fn descend(depth: u32, rounds: u64) {
    let local = black_box([depth; 32]);
    match depth {
        0 => work(rounds),
        _ => descend(depth - 1, rounds),
    }
    black_box(&local);
}

#[inline(never)]
fn large_stacks(rounds: u64) {
    with_buffer(rounds);
    descend(5000, rounds);
    black_box(());
}

extern "C" fn handler(_: i32) {
    work(150_000_000);
    black_box(());
}

#[inline(never)]
fn raises() {
    // SAFETY: the handler only computes.
    unsafe { signal(10, handler) };
    black_box(raise(10));
}

#[inline(never)]
fn jumps(rounds: u64) {
    other_work(black_box(rounds) + 1)
}

/// Kills the process for any call that starts a timer, or for `mremap`.
fn sandbox() {
    let step = |code: u64, skip: u64, value: u64| code | skip << 24 | value << 32;
    let mut filter = vec![step(0x20, 0, 0)];
    for call in [25, 222, 223, 226] {
        filter.extend([step(0x15, 1, call), step(0x06, 0, 0x8000_0000)]);
    }
    filter.push(step(0x06, 0, 0x7fff_0000));
    let program = [filter.len(), filter.as_ptr().expose_provenance()];
    // SAFETY: the first call takes numbers, and the second reads the filter.
    unsafe {
        assert_eq!(
            [
                prctl(38, 1_u64, 0_u64, 0_u64, 0_u64),
                prctl(22, 2_u64, program.as_ptr())
            ],
            [0, 0]
        )
    };
}

/// Loads each library from a copy, which `deletes` removes at once, and calls the function that has the library's name.
fn plugins(deletes: bool) {
    for path in env::args().skip(2) {
        let name = path.rsplit('/').next().unwrap().trim_end_matches(".so");
        let copy = format!("./{name}.copy");
        fs::copy(&path, &copy).unwrap();
        let [file, function] = [&*copy, name].map(|it| CString::new(it).unwrap());
        // SAFETY: the library has such a function, and nothing of it is used after it is closed.
        unsafe {
            let library = dlopen(file.as_ptr(), 2);
            if deletes {
                fs::remove_file(&copy).unwrap();
            }
            let function = dlsym(library, function.as_ptr()).unwrap();
            println!("total {name} {}", cpu(|| function(150_000_000)));
            dlclose(library);
        }
    }
}

fn threads<T: Send>(count: usize, each: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (barrier, each) = (&Barrier::new(count), &each);
    thread::scope(|scope| {
        let start = |index| {
            scope.spawn(move || {
                barrier.wait();
                each(index)
            })
        };
        let all = Vec::from_iter((0..count).map(start));
        all.into_iter().map(|it| it.join().unwrap()).collect()
    })
}

fn main() {
    let total = |name: &str, nanos: u64| println!("total planted::{name} {nanos}");
    let pair = |times: &[[u64; 2]]| {
        total("work", times.iter().map(|it| it[0]).sum());
        total("other_work", times.iter().map(|it| it[1]).sum());
    };
    let both = |rounds: u64| [cpu(|| work(3 * rounds)), cpu(|| other_work(rounds))];
    match &*env::args().nth(1).unwrap() {
        "plain" => pair(&[both(100_000_000)]),
        "bursts" => {
            // The pauses vary, as a service's do.
            let burst = |n: u64| {
                thread::sleep(Duration::from_micros(100 + n * 7919 % 600));
                cpu(|| work(150_000))
            };
            total("work", (0..2500).map(burst).sum());
        }
        "short_threads" => pair(&Vec::from_iter(
            (0..1000).map(|_| threads(1, |_| both(120_000))[0]),
        )),
        "many_threads" => pair(&threads(500, |_| both(300_000))),
        "waiters" => println!(
            "wait planted::idle {}",
            threads(200, |_| idle()).iter().sum::<u64>()
        ),
        "large_stacks" => total("large_stacks", cpu(|| large_stacks(250_000_000))),
        "hidden_callers" => {
            total("raises", cpu(raises));
            total("jumps", cpu(|| jumps(150_000_000)));
        }
        "sandboxed" => {
            sandbox();
            pair(&[both(50_000_000)]);
            threads(1, |_| work(1000));
        }
        "blocked_signals" => {
            let mut set = [0; 16];
            sigfillset(&mut set);
            pthread_sigmask(0, &set, 0);
            pair(&[both(30_000_000), threads(1, |_| both(30_000_000))[0]]);
            sigpending(&mut set);
            assert_eq!(set[0], 0);
        }
        "ignored_signals" => {
            let (epoll, start) = (epoll_create(1), Instant::now());
            let script = "while kill -WINCH $PPID; do sleep 0.02; done";
            let mut sender = std::process::Command::new("sh")
                .args(["-c", script])
                .spawn()
                .unwrap();
            assert_eq!(epoll_wait(epoll, &mut [0; 2], 1, 300), 0);
            assert!(start.elapsed().as_millis() >= 300);
            sender.kill().and_then(|()| sender.wait()).unwrap();
        }
        // One of many threads runs the program again, while perf events hand over to the timers.
        "exec" => {
            let rounds: u32 = env::args().nth(2).unwrap().parse().unwrap();
            for _ in 0..200 * rounds.min(1) {
                thread::spawn(thread::park);
            }
            let mut again = std::process::Command::new(env::current_exe().unwrap());
            if let Some(left) = rounds.checked_sub(1) {
                again.args(["exec", &left.to_string()]);
                thread::spawn(move || panic!("{}", again.exec()))
                    .join()
                    .unwrap();
            }
            total("work", cpu(|| work(100_000_000)));
        }
        // A thread calls `exec` once the main thread is traced, and so before it is traced itself.
        "exec_at_handover" => {
            let caller = thread::spawn(|| {
                let status = || fs::read_to_string("/proc/self/status").unwrap();
                let start = Instant::now();
                while status().contains("TracerPid:\t0") && start.elapsed().as_secs() < 5 {}
                let mut again = std::process::Command::new(env::current_exe().unwrap());
                panic!("{}", again.args(["exec", "0"]).exec())
            });
            for _ in 0..200 {
                thread::spawn(thread::park);
            }
            caller.join().unwrap();
        }
        "plugins" => plugins(false),
        "deleted_plugins" => plugins(true),
        // Works and waits until the file `stop` is there.
        "service" => {
            threads(3, |index| {
                let epoll = epoll_create(1);
                while fs::metadata("stop").is_err() {
                    match index {
                        0 => work(1_000_000),
                        1 => assert_eq!(epoll_wait(epoll, &mut [0; 2], 1, 30), 0),
                        _ => _ = threads(1, |_| thread::sleep(Duration::from_millis(100))),
                    }
                }
            });
        }
        case => panic!("there is no case {case}"),
    }
}
