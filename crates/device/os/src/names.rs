//! The addresses of a host that a user has named.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};

/// `host` is a name or an address, perhaps in brackets, with no port.
pub fn look_up(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let host = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
    if is_number(host) {
        let advice = format!("{host} needs an address before it, as in 127.0.0.1:{host}");
        return Err(io::Error::new(ErrorKind::InvalidInput, advice));
    }
    Ok((host, port).to_socket_addrs()?.collect())
}

/// The C library would read 564 as the address 0.0.2.52, and 0 or 0x0 as every address.
fn is_number(host: &str) -> bool {
    let hexadecimal = host.strip_prefix("0x").or(host.strip_prefix("0X"));
    let (digits, radix) = hexadecimal.map_or((host, 10), |digits| (digits, 16));
    !digits.is_empty() && digits.chars().all(|digit| digit.is_digit(radix))
}
