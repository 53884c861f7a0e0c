//! The names that rules give to verbs, error numbers, statuses, requests and packets.

use softrdma_link::PacketKind;
use softrdma_transport::{Status, WorkKind};

use crate::Verb;

const HIGHEST_ERRNO: i32 = 4095;

macro_rules! errnos {
    ($($name:ident)*) => { &[$((stringify!($name), libc::$name),)*] };
}

const ERRNOS: &[(&str, i32)] = errnos![
    E2BIG EACCES EADDRINUSE EADDRNOTAVAIL EAFNOSUPPORT EAGAIN EALREADY EBADF EBUSY ECANCELED
    ECONNABORTED ECONNREFUSED ECONNRESET EDQUOT EEXIST EFAULT EHOSTDOWN EHOSTUNREACH EINPROGRESS
    EINTR EINVAL EIO EISCONN EMFILE EMSGSIZE ENETDOWN ENETRESET ENETUNREACH ENFILE ENOBUFS ENODATA
    ENODEV ENOENT ENOMEM ENOSPC ENOSYS ENOTCONN ENOTSUP ENXIO EOPNOTSUPP EOVERFLOW EPERM EPIPE
    EPROTO EPROTONOSUPPORT ERANGE EREMOTEIO ETIMEDOUT EWOULDBLOCK
];

const STATUSES: &[(&str, Status)] = &[
    ("LOC_LEN_ERR", Status::LocalLength),
    ("LOC_QP_OP_ERR", Status::LocalOperation),
    ("LOC_PROT_ERR", Status::LocalProtection),
    ("WR_FLUSH_ERR", Status::Flushed),
    ("MW_BIND_ERR", Status::WindowBind),
    ("BAD_RESP_ERR", Status::BadResponse),
    ("LOC_ACCESS_ERR", Status::LocalAccess),
    ("REM_INV_REQ_ERR", Status::RemoteInvalidRequest),
    ("REM_ACCESS_ERR", Status::RemoteAccess),
    ("REM_OP_ERR", Status::RemoteOperation),
    ("RETRY_EXC_ERR", Status::RetryExceeded),
    ("RNR_RETRY_EXC_ERR", Status::RnrRetryExceeded),
    ("REM_ABORT_ERR", Status::RemoteAbort),
    ("FATAL_ERR", Status::Fatal),
    ("RESP_TIMEOUT_ERR", Status::ResponseTimeout),
    ("GENERAL_ERR", Status::General),
];

const WORK_KINDS: &[(&str, WorkKind)] = &[
    ("wr", WorkKind::Any),
    ("send", WorkKind::Send),
    ("write", WorkKind::Write),
    ("read", WorkKind::Read),
    ("atomic", WorkKind::Atomic),
    ("recv", WorkKind::Receive),
    ("receive", WorkKind::Receive),
];

const PACKET_KINDS: &[(&str, PacketKind)] = &[
    ("packet", PacketKind::Any),
    ("send", PacketKind::Send),
    ("write", PacketKind::Write),
    ("read", PacketKind::Read),
    ("read-response", PacketKind::ReadResponse),
    ("atomic", PacketKind::Atomic),
    ("atomic-ack", PacketKind::AtomicAck),
    ("ack", PacketKind::Ack),
    ("nak", PacketKind::Nak),
    ("rnr-nak", PacketKind::RnrNak),
    ("cm", PacketKind::Management),
    ("req", PacketKind::Request),
    ("rep", PacketKind::Reply),
    ("rtu", PacketKind::Ready),
    ("rej", PacketKind::Reject),
    ("dreq", PacketKind::DisconnectRequest),
    ("drep", PacketKind::DisconnectReply),
];

/// The prefix of a verb may be left out.
pub(super) fn verb(word: &str) -> Result<Verb, String> {
    let names: Vec<_> = Verb::ALL.iter().map(|verb| (verb.name(), *verb)).collect();
    let with = |prefix| find(&names, &format!("{prefix}{word}"));
    ["", "ibv_", "rdma_"].into_iter().find_map(with).ok_or_else(|| unknown("verb", word, &names))
}

pub(super) fn errno(word: &str) -> Result<i32, String> {
    (word.parse().ok().filter(|number| (1..=HIGHEST_ERRNO).contains(number)))
        .or_else(|| find(ERRNOS, word))
        .ok_or_else(|| {
            format!("{word:?} is not an errno; give a name such as ENOMEM, or 1 to {HIGHEST_ERRNO}")
        })
}

/// `IBV_WC_` and `_ERR` may be left out.
pub(super) fn status(word: &str) -> Result<Status, String> {
    let lower = word.to_ascii_lowercase();
    let short = lower.strip_prefix("ibv_wc_").unwrap_or(&lower);
    (find(STATUSES, short).or_else(|| find(STATUSES, &format!("{short}_err"))))
        .ok_or_else(|| unknown("failure status", word, STATUSES))
}

pub(super) fn work_kind(word: &str) -> Result<WorkKind, String> {
    find(WORK_KINDS, word).ok_or_else(|| unknown("kind of work request", word, WORK_KINDS))
}

pub(super) fn packet_kind(word: &str) -> Result<PacketKind, String> {
    find(PACKET_KINDS, word).ok_or_else(|| unknown("kind of packet", word, PACKET_KINDS))
}

fn find<T: Copy>(names: &[(&str, T)], word: &str) -> Option<T> {
    let plain = |text: &str| text.to_ascii_lowercase().replace('-', "_");
    names.iter().find(|(name, _)| plain(name) == plain(word)).map(|(_, value)| *value)
}

fn unknown<T>(what: &str, word: &str, names: &[(&str, T)]) -> String {
    let names = names.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    match word {
        "" => format!("the {what} is missing; choose one of {names}"),
        _ => format!("{word:?} is not a {what} that rules know; choose one of {names}"),
    }
}
