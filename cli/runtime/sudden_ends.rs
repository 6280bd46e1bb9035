//! Says why an instrumented program leaves no table or no timeline.
//!
//! `exec` and `_exit` skip the exit hooks, so the program gets its own definitions of those C
//! functions, which print a line and call the real ones. They cannot write the report instead: they
//! may be called from a signal handler, where that is not safe, and an `exec` may fail and return.

/// Goes in the root of a program, so that the `cfg` is the program's: with a static C library there
/// would be no second definition to call.
#[macro_export]
macro_rules! explain_sudden_ends {
    () => {
        #[cfg(all(target_os = "linux", not(target_feature = "crt-static")))]
        $crate::explain_sudden_ends! {
            execv(path: *const u8, arguments: *const *const u8) -> i32;
            execvp(file: *const u8, arguments: *const *const u8) -> i32;
            execve(path: *const u8, arguments: *const *const u8, variables: *const *const u8) -> i32;
            daemon(keep_folder: i32, keep_streams: i32) -> i32;
            _exit(status: i32) -> !;
        }
    };
    ($($name:ident($($argument:ident: $type:ty),*) -> $output:ty;)+) => {
        const _: () = {
            // A module, so that no name of the program's is in scope.
            mod sudden_ends {
                use $crate::sudden_ends::linux::{Original, watch};

                $(mod $name {
                    pub static ORIGINAL: super::Original =
                        super::Original::new(::core::concat!(::core::stringify!($name), "\0"));

                    #[unsafe(no_mangle)]
                    unsafe extern "C" fn $name($($argument: $type),*) -> $output {
                        ORIGINAL.explain();
                        // SAFETY: this is the C function of the same name and signature.
                        unsafe {
                            let original: unsafe extern "C" fn($($type),*) -> $output =
                                ::core::mem::transmute(ORIGINAL.address());
                            original($($argument),*)
                        }
                    }
                })+

                #[used]
                #[unsafe(link_section = ".init_array")]
                static AT_LOAD: extern "C" fn() = {
                    extern "C" fn at_load() {
                        watch(&[$(&$name::ORIGINAL),+]);
                    }
                    at_load
                };
            }
        };
    };
}

#[cfg(target_os = "linux")]
pub mod linux {
    use std::ffi::c_void;
    use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::Relaxed};
    use std::{process, ptr};

    use ringtrace_core::gate;

    use crate::env;
    use crate::os::say;

    /// The process that was loaded, as opposed to its forks. Relaxed: it is set before `main`.
    static LOADED: AtomicU32 = AtomicU32::new(0);

    /// A function of the C library that the program's own definition hides.
    pub struct Original {
        /// It ends in a NUL.
        name: &'static str,
        /// Relaxed: every thread that looks it up finds the same address.
        address: AtomicPtr<c_void>,
    }

    impl Original {
        pub const fn new(name: &'static str) -> Self {
            let address = AtomicPtr::new(ptr::null_mut());
            Self { name, address }
        }

        pub fn address(&self) -> *mut c_void {
            if self.address.load(Relaxed).is_null() {
                // SAFETY: the name ends in a NUL.
                let found = unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr().cast()) };
                self.address.store(found, Relaxed);
            }
            self.address.load(Relaxed)
        }

        /// Async-signal-safe. A fork stays quiet: most are only there to start another program.
        pub fn explain(&self) {
            let gate = gate::load();
            if gate.is_closed() || process::id() != LOADED.load(Relaxed) {
                return;
            }
            let end = match gate.traces() {
                false => "\n",
                true => ", and its timeline lacks the last calls\n",
            };
            let name = self.name.trim_end_matches('\0');
            let cause = "` skips the work at exit, so this process gets no table";
            let parts = ["ringtrace: `", name, cause, end].map(|part| libc::iovec {
                iov_base: part.as_ptr().cast_mut().cast(),
                iov_len: part.len(),
            });
            write_without_signals(&parts);
        }
    }

    /// Writes to stderr. A closed pipe or a file at its size limit does not end the process.
    fn write_without_signals(parts: &[libc::iovec]) {
        // SAFETY: zeroes are a valid `sigset_t` and `timespec`, and each part is a live string.
        unsafe {
            let (mut signals, mut before) = std::mem::zeroed();
            libc::sigemptyset(&mut signals);
            libc::sigaddset(&mut signals, libc::SIGPIPE);
            libc::sigaddset(&mut signals, libc::SIGXFSZ);
            libc::pthread_sigmask(libc::SIG_BLOCK, &signals, &mut before);
            if libc::writev(libc::STDERR_FILENO, parts.as_ptr(), parts.len() as _) < 0 {
                libc::sigtimedwait(&signals, ptr::null_mut(), &std::mem::zeroed());
            }
            // The next program inherits the mask.
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        }
    }

    /// Runs at load. `dlsym` is not safe in a signal handler, so the addresses are looked up now.
    pub fn watch(originals: &[&Original]) {
        for original in originals {
            original.address();
        }
        LOADED.store(process::id(), Relaxed);
        // SAFETY: the function has the required signature, and is part of the program.
        unsafe { libc::atexit(at_exit) };
    }

    /// Registered before the library's exit hooks, so it runs after them.
    extern "C" fn at_exit() {
        let pid = process::id();
        let is_set = |name| env::value(name).is_some();
        if pid != LOADED.load(Relaxed) {
            if is_set("RINGTRACE_RUN_TRACE") {
                say(format_args!(
                    "process {pid} was forked, so it has no timeline"
                ));
            }
        } else if is_set("RINGTRACE_RUN_NEEDS_TIMERS")
            && env::profile_flag() != Some(false)
            && crate::profile::snapshot().rows().is_empty()
        {
            say("nothing was timed: the program called no function that has a timer");
        }
    }
}
