//! `softrdma iser list`, `copy` and `nbd`, against our own target, tgt and LIO.

mod copy;
mod endless_login;
mod images;
mod nbd;
pub mod nbd_client;
mod peers;

use std::fs;

use crate::harness::{Host, Process, Suite};
use crate::iser_target::TARGET;

/// tgt admits only initiators that it knows by name.
const INITIATOR: &str = "iqn.2000-01.com.example:host";
pub const SOCKET: &str = "disk.sock";
/// What QEMU's tools call the disk.
const NBD: &str = "nbd+unix:///?socket=disk.sock";
const MEBIBYTE: usize = 1 << 20;

pub fn register(suite: &mut Suite) {
    copy::register(suite);
    endless_login::register(suite);
    images::register(suite);
    nbd::register(suite);
    peers::register(suite);
}

pub fn url(host: impl std::fmt::Display, lun: u16) -> String {
    format!("iser://{host}/{TARGET}/{lun}")
}

fn iser(host: &Host, arguments: &str) -> Process {
    host.user(&format!(
        "env SOFTRDMA_INITIATOR={INITIATOR} softrdma iser {arguments} {}",
        host.options
    ))
}

/// The command must fail, and name `cause`.
#[track_caller]
fn refused(host: &Host, arguments: &str, cause: &str) {
    let mut command = iser(host, arguments);
    assert_eq!(command.wait().code(), Some(1));
    assert!(command.output().contains(cause), "it does not say {cause:?}");
}

#[track_caller]
pub fn bridge(host: &Host, arguments: &str) -> Process {
    let mut bridge = iser(host, &format!("nbd {arguments} --socket {SOCKET}"));
    bridge.wait_for_output("listening on");
    bridge
}

/// Makes a file that belongs to the host's user.
fn put(host: &Host, name: &str, bytes: &[u8]) {
    host.user(&format!("touch {name}")).finish();
    // Opening to create is refused for another's file in a shared directory.
    let file = fs::File::options().write(true).truncate(true).open(host.directory().join(name));
    std::io::Write::write_all(&mut file.unwrap(), bytes).unwrap();
}

fn put_random(host: &Host, name: &str, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    rand::fill(&mut bytes[..]);
    put(host, name, &bytes);
    bytes
}

fn get(host: &Host, name: &str) -> Vec<u8> {
    fs::read(host.directory().join(name)).unwrap()
}
