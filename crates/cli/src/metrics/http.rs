//! Serves one page, within fixed bounds of threads, memory and time.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

/// Further clients wait in the kernel's backlog.
const MAX_CLIENTS: usize = 4;
const MAX_REQUEST: usize = 8 << 10;
const MAX_HEADERS: usize = 64;
/// For the whole of a request to come, and for a refused one to end.
const TIMEOUT: Duration = Duration::from_secs(3);
/// Before another try to accept a client without a descriptor to spare.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

const TOO_LARGE: Demand = Demand::Refused("431 Request Header Fields Too Large");

#[derive(Debug, PartialEq)]
enum Demand {
    Page {
        with_body: bool,
    },
    /// With its status.
    Refused(&'static str),
}

pub fn serve(
    listener: TcpListener,
    content_type: &'static str,
    page: impl Fn() -> anyhow::Result<String> + Send + Sync + 'static,
) -> io::Result<()> {
    let shared = Arc::new((listener, page));
    for shared in std::iter::repeat_n(shared, MAX_CLIENTS) {
        thread::Builder::new().name("metrics".into()).spawn(move || {
            let (listener, page) = &*shared;
            for client in listener.incoming() {
                match client {
                    Ok(client) => _ = attend(client, content_type, page),
                    Err(_) => thread::sleep(RETRY_PAUSE),
                }
            }
        })?;
    }
    Ok(())
}

fn attend(
    mut client: TcpStream,
    content_type: &str,
    page: impl Fn() -> anyhow::Result<String>,
) -> io::Result<()> {
    let deadline = Instant::now() + TIMEOUT;
    let demand = read_demand(&client, deadline)?;
    let (status, content_type, body) = match demand {
        Demand::Refused(status) => (status, "text/plain", format!("{status}; GET /metrics\n")),
        Demand::Page { .. } => match page() {
            Ok(page) => ("200 OK", content_type, page),
            Err(error) => ("503 Service Unavailable", "text/plain", format!("{error:#}\n")),
        },
    };
    let length = body.len();
    let body = if demand == (Demand::Page { with_body: false }) { "" } else { &body };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {length}\r\n\
         Allow: GET, HEAD\r\nConnection: close\r\n\r\n{body}"
    );
    client.set_write_timeout(Some(TIMEOUT))?;
    client.write_all(response.as_bytes())?;
    if let Demand::Refused(_) = demand {
        // Closing with input unread would send a reset, which can cost the client the status.
        client.shutdown(Shutdown::Write)?;
        while read_by(&client, &mut [0; MAX_REQUEST], deadline)? > 0 {}
    }
    Ok(())
}

fn read_by(mut client: &TcpStream, bytes: &mut [u8], deadline: Instant) -> io::Result<usize> {
    loop {
        // This fails when no time is left.
        client.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        match client.read(bytes) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}

fn read_demand(client: &TcpStream, deadline: Instant) -> io::Result<Demand> {
    let (mut bytes, mut length) = ([0; MAX_REQUEST], 0);
    while length < MAX_REQUEST {
        match read_by(client, &mut bytes[length..], deadline)? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            count => length += count,
        }
        if let Some(demand) = demand(&bytes[..length]) {
            return Ok(demand);
        }
    }
    Ok(TOO_LARGE)
}

/// `None` until the request is whole.
fn demand(bytes: &[u8]) -> Option<Demand> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    match request.parse(bytes) {
        Ok(httparse::Status::Partial) => return None,
        Ok(httparse::Status::Complete(_)) => {}
        Err(httparse::Error::TooManyHeaders) => return Some(TOO_LARGE),
        Err(_) => return Some(Demand::Refused("400 Bad Request")),
    }
    Some(match (request.method?, request.path?.split('?').next()?) {
        (method @ ("GET" | "HEAD"), "/metrics" | "/") => {
            Demand::Page { with_body: method == "GET" }
        }
        ("GET" | "HEAD", _) => Demand::Refused("404 Not Found"),
        _ => Demand::Refused("405 Method Not Allowed"),
    })
}
