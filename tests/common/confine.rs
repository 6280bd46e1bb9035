//! Gives a process fewer rights.

use std::os::unix::process::CommandExt;
use std::process::Command;

fn filter(calls: &[libc::c_long], action: u32) -> Vec<libc::sock_filter> {
    let step = |code: u32, k: u32, jf| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut filter = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for &call in calls {
        filter.push(step(libc::BPF_JMP | libc::BPF_JEQ, call as u32, 1));
        filter.push(step(libc::BPF_RET, action, 0));
    }
    filter.push(step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    filter
}

/// For all threads of this process. It makes only system calls.
fn install(filter: &mut [libc::sock_filter]) -> std::io::Result<()> {
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    // SAFETY: the filter outlives the calls.
    let result = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            libc::SECCOMP_FILTER_FLAG_TSYNC,
            &program,
        )
    };
    if result == 0 {
        Ok(())
    } else {
        Err(std::io::Error::last_os_error())
    }
}

/// Has these system calls fail with `EPERM` in the command and all that it starts, as a container does.
pub fn deny<'a>(command: &'a mut Command, calls: &[libc::c_long]) -> &'a mut Command {
    let mut filter = filter(calls, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32);
    // SAFETY: the closure makes only system calls.
    unsafe { command.pre_exec(move || install(&mut filter)) }
}

/// Has these system calls kill this process from now on, as a sandbox does.
#[allow(dead_code, reason = "the benchmarks share this file")]
pub fn kill_on(calls: &[libc::c_long]) {
    install(&mut filter(calls, libc::SECCOMP_RET_KILL_PROCESS)).unwrap();
}

/// Takes every capability from the command, so that the kernel treats root like any user.
pub fn unprivileged(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes only system calls. They fail for a user who has no capabilities anyway.
    unsafe {
        command.pre_exec(|| {
            (0..64).for_each(|capability| _ = libc::prctl(libc::PR_CAPBSET_DROP, capability));
            Ok(())
        })
    }
}
