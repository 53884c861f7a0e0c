//! Starting the helper or a capture writer: the starter's half, and the constructor that takes over in the child.
//!
//! A copy of the starter would keep all its memory and could inherit a held lock, so the helper
//! is a fresh run of some program that contains this crate. That program's `main` never runs. A
//! copy is the last resort, for a starter that has lost sight of that program by `chroot` or `setuid`.

use std::ffi::{CStr, CString, c_char, c_short};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::{env, io, panic, ptr};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{self, Pid, WaitOptions};
use rustix::stdio;
use softrdma_os::PrivateFd;

use crate::{HostError, capture_writer, helper};

const OWN_PROGRAM: &str = "/proc/self/exe";
/// Tells the constructor that standard input is a socket to serve, and in which role.
const MARKER: &str = "_SOFTRDMA_BECOME_HELPER";
/// The program may need this to load. The rest of the starter's environment stays behind.
const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

/// A program that contains this crate, or loads a library with it at start-up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum HelperProgram {
    #[default]
    CurrentExe,
    Path(PathBuf),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Helper = 1,
    CaptureWriter = 2,
}

impl Role {
    fn name(self) -> &'static CStr {
        match self {
            Self::Helper => c"softrdma-helper",
            Self::CaptureWriter => crate::CAPTURE_WRITER_NAME,
        }
    }

    /// The role that this process was started in. Only the helper's socket listens.
    fn given() -> Option<Self> {
        let marker: u8 = env::var(MARKER).ok()?.parse().ok()?;
        let listens = rustix::net::sockopt::socket_acceptconn(stdio::stdin()).ok()?;
        Some(if listens { Self::Helper } else { Self::CaptureWriter })
            .filter(|role| *role as u8 == marker)
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = become_helper_if_asked;

/// Starts a process that serves `socket`, and returns once it has detached.
pub(crate) fn spawn(
    program: &HelperProgram,
    role: Role,
    socket: PrivateFd,
) -> Result<(), HostError> {
    // A linker takes from an archive only what is referred to.
    std::hint::black_box(&CONSTRUCTOR);
    let (program, child) = match program {
        HelperProgram::CurrentExe => (Path::new(OWN_PROGRAM), start_own_program(role, &socket)),
        HelperProgram::Path(path) => (&**path, start_child(path, role, &socket)),
    };
    let started = child.or_else(|cause| start_copy(role, &socket).or(Err(cause))).and_then(reap);
    started.map_err(|cause| HostError::Start { program: program.into(), cause })
}

fn start_copy(role: Role, socket: &PrivateFd) -> io::Result<Option<Pid>> {
    // The child's copy of a private descriptor is closed.
    let socket = rustix::io::fcntl_dupfd_cloexec(socket, 1)?;
    let mut none = MaybeUninit::uninit();
    // SAFETY: the child uses only this crate and the allocator, which the C library prepares for a
    // fork, and never returns to the program. The set is filled before it is read.
    unsafe {
        match softrdma_os::without_signals(|| {
            let child = libc::fork();
            if child == 0 {
                (1..=libc::SIGRTMAX()).for_each(|signal| _ = libc::signal(signal, libc::SIG_DFL));
                libc::setsid();
                libc::sigemptyset(none.as_mut_ptr());
                libc::pthread_sigmask(libc::SIG_SETMASK, none.as_ptr(), ptr::null_mut());
                libc::dup2(socket.as_raw_fd(), 0);
                serve(role);
            }
            child
        }) {
            -1 => Err(io::Error::last_os_error()),
            child => Ok(Pid::from_raw(child)),
        }
    }
}

/// Under Valgrind, running that path would run Valgrind, but opening it gives the program.
fn start_own_program(role: Role, socket: &PrivateFd) -> io::Result<Option<Pid>> {
    let opened = rustix::fs::open(OWN_PROGRAM, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    // The child's standard input is replaced before it runs.
    let program = rustix::io::fcntl_dupfd_cloexec(opened, 1)?;
    start_child(Path::new(&format!("/proc/self/fd/{}", program.as_raw_fd())), role, socket)
}

fn environment(role: Role) -> io::Result<Vec<CString>> {
    let mut variables = vec![CString::new(format!("{MARKER}={}", role as u8))?];
    if let Some(path) = env::var_os(LIBRARY_PATH) {
        variables.push(CString::new([LIBRARY_PATH.as_bytes(), b"=", path.as_bytes()].concat())?);
    }
    Ok(variables)
}

/// `std::process::Command` would need a copy of the socket that another thread's `fork` could
/// keep open for ever, and would pass on ignored signals.
fn start_child(program: &Path, role: Role, socket: &PrivateFd) -> io::Result<Option<Pid>> {
    const FLAGS: c_short = libc::POSIX_SPAWN_SETSID as c_short
        | (libc::POSIX_SPAWN_SETSIGDEF | libc::POSIX_SPAWN_SETSIGMASK) as c_short;
    let program = CString::new(program.as_os_str().as_bytes())?;
    let environment = environment(role)?;
    let (arguments, variables) =
        (pointers([role.name()]), pointers(environment.iter().map(|v| &**v)));
    let (mut actions, mut attributes) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let (actions, attributes) = (actions.as_mut_ptr(), attributes.as_mut_ptr());
    let mut signals = MaybeUninit::uninit();
    let mut child = 0;
    // SAFETY: each structure is initialised before its use, and both lists end in null and point
    // at strings that outlive the call.
    let error = unsafe {
        libc::posix_spawnattr_init(attributes);
        libc::posix_spawnattr_setflags(attributes, FLAGS);
        libc::sigfillset(signals.as_mut_ptr());
        libc::posix_spawnattr_setsigdefault(attributes, signals.as_ptr());
        libc::sigemptyset(signals.as_mut_ptr());
        libc::posix_spawnattr_setsigmask(attributes, signals.as_ptr());
        libc::posix_spawn_file_actions_init(actions);
        let mut error = libc::posix_spawn_file_actions_adddup2(actions, socket.as_raw_fd(), 0);
        if error == 0 {
            let (path, argv, envp) = (program.as_ptr(), arguments.as_ptr(), variables.as_ptr());
            error = libc::posix_spawn(&mut child, path, actions, attributes, argv, envp);
        }
        libc::posix_spawn_file_actions_destroy(actions);
        libc::posix_spawnattr_destroy(attributes);
        error
    };
    if error == 0 { Ok(Pid::from_raw(child)) } else { Err(io::Error::from_raw_os_error(error)) }
}

fn pointers<'a>(strings: impl IntoIterator<Item = &'a CStr>) -> Vec<*mut c_char> {
    strings.into_iter().map(|string| string.as_ptr().cast_mut()).chain([ptr::null_mut()]).collect()
}

fn reap(child: Option<Pid>) -> io::Result<()> {
    match retry_on_intr(|| process::waitpid(child, WaitOptions::empty())) {
        Ok(Some((_, status))) if status.exit_status() != Some(0) => {
            let status = ExitStatus::from_raw(status.as_raw());
            Err(io::Error::other(format!("it ended with {status}")))
        }
        // The program ignores SIGCHLD, or has reaped the child itself.
        Ok(_) | Err(Errno::CHILD) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

extern "C" fn become_helper_if_asked() {
    // SAFETY: `getauxval` has no preconditions.
    let set_id = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    if let Some(role) = Role::given().filter(|_| !set_id) {
        serve(role);
    }
}

fn serve(role: Role) -> ! {
    let serve = if role == Role::Helper { helper::serve } else { capture_writer::serve };
    let served = panic::catch_unwind(|| detach(role).and_then(serve));
    // SAFETY: `_exit` has no preconditions. What the program would finish is not ours.
    unsafe { libc::_exit(i32::from(!matches!(served, Ok(Ok(()))))) }
}

/// Lets go of all that came from the starter but the socket, and returns that in a new process.
fn detach(role: Role) -> io::Result<OwnedFd> {
    // Unlike `/dev/null`, this is there after a `chroot`.
    let null = softrdma_os::sealed_file("softrdma-null", 0)?;
    let null = std::mem::ManuallyDrop::new(null);
    stdio::dup2_stdout(&*null)?;
    stdio::dup2_stderr(&*null)?;
    // SAFETY: nothing that will run in this process owns a descriptor yet.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) } != 0 {
        return Err(io::Error::last_os_error());
    }
    process::chdir("/")?;
    rustix::thread::set_name(role.name())?;
    // A write past `ulimit -f`, or to a pipe with no reader, then fails with an error to report.
    for signal in [libc::SIGXFSZ, libc::SIGPIPE] {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    // With a lower limit the helper still serves, only fewer processes.
    let _ = softrdma_os::raise_descriptor_limit();
    // SAFETY: before `main` there is one thread, and descriptor 0 is the socket, ours alone.
    unsafe {
        libc::clearenv();
        match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => Ok(OwnedFd::from_raw_fd(0)),
            _ => libc::_exit(0),
        }
    }
}
