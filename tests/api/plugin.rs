//! The library inside a shared library that its host unloads.
#![cfg(all(target_os = "linux", feature = "signals"))]

use std::ffi::{CStr, CString};
use std::os::unix::process::ExitStatusExt;

use crate::common::{FILE, built_example, finish, program, text};

/// Loads the plugin, calls one of its functions on a thread that then ends, and unloads it.
fn visit(plugin: &str, function: &CStr) {
    let path = CString::new(plugin).unwrap();
    // SAFETY: the library is the fixture, whose functions all have this signature.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null());
        let function: Option<extern "C" fn()> =
            std::mem::transmute(libc::dlsym(library, function.as_ptr()));
        let function = function.unwrap();
        std::thread::spawn(move || function()).join().unwrap();
        assert_eq!(libc::dlclose(library), 0);
    }
}

fn plugin() -> String {
    let path = built_example("plugin", "libplugin.so");
    path.to_str().unwrap().to_owned()
}

#[test]
fn a_signal_after_an_unload_is_still_that_signal() {
    let program = program(|plugin| {
        visit(plugin, c"arm");
        // SAFETY: always safe.
        unsafe { libc::raise(libc::SIGTERM) };
    });
    assert_eq!(program.run(&plugin()).status.signal(), Some(libc::SIGTERM));
}

#[test]
fn loading_and_unloading_uses_up_no_pthread_keys() {
    // There are 1,024.
    let program = program(|plugin| (0..1100).for_each(|_| visit(plugin, c"record")));
    let output = program.run(&plugin());
    assert!(output.status.success(), "{}", text(&output.stderr));
}

#[test]
fn a_stream_that_a_constructor_starts_outlives_the_unload() {
    let program = program(|plugin| visit(plugin, c"record"));
    let child = program.command(&plugin()).env("PLUGIN_STARTS", "1").spawn();
    let output = finish(child.unwrap());
    assert!(output.status.success(), "{}", text(&output.stderr));
    assert_eq!(program.trace(FILE).outline(), ["i plugin"]);
}
