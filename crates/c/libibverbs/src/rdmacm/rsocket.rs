//! There are no rsockets. Waiting works on ordinary descriptors, as the stock tools need.

use std::ffi::c_int;

use libc::{fd_set, nfds_t, pollfd, timeval};

// Declared here because cancelling a thread unwinds it from inside these calls.
unsafe extern "C-unwind" {
    fn poll(descriptors: *mut pollfd, count: nfds_t, timeout: c_int) -> c_int;
    fn select(
        count: c_int,
        read: *mut fd_set,
        write: *mut fd_set,
        except: *mut fd_set,
        timeout: *mut timeval,
    ) -> c_int;
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rpoll(
    descriptors: *mut pollfd,
    count: nfds_t,
    timeout: c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { poll(descriptors, count, timeout) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rselect(
    count: c_int,
    read: *mut fd_set,
    write: *mut fd_set,
    except: *mut fd_set,
    timeout: *mut timeval,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { select(count, read, write, except, timeout) }
}

unsupported! {
    minus_one:
        rsocket rbind rlisten raccept rconnect rshutdown rclose rfcntl rgetpeername rgetsockname
        rgetsockopt rsetsockopt riounmap repoll_create repoll_ctl repoll_wait;
    minus_one_long:
        rrecv rrecvfrom rrecvmsg rread rreadv rsend rsendto rsendmsg rwrite rwritev riomap riowrite;
}
