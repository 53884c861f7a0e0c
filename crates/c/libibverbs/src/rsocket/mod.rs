//! rsockets: `<rdma/rsocket.h>` for streams. The protocol is in [`softrdma_rsocket`].
//!
//! Whoever calls on a socket does its work. One thread of the process answers the connection manager, so that
//! connections are made while the program is busy elsewhere. Calls that may wait are `extern "C-unwind"`.

mod calls;
mod connection;
mod epoll;
mod memory;
mod options;
mod poll;
mod service;
mod socket;
mod transfer;
mod wait;
