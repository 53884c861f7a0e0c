//! The packet formats, against Linux's recorded traffic, the specification and their own laws.

mod captures;
mod headers;
mod icrc;
mod numbers;
mod opcodes;
mod routes;
