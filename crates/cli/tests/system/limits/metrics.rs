//! The limits of `--prometheus`.

use std::io::{Read, Write};
use std::iter;
use std::time::{Duration, Instant};

use super::{cap_memory, connect};
use crate::harness::{Host, Suite};

const PORT: u16 = 9100;

pub fn register(suite: &mut Suite) {
    suite.waiting(|suite| suite.add("limits::metrics", &["prlimit"], clients_and_requests));
}

/// The whole response, which must end without a reset.
pub fn ask(host: &Host, request: &str) -> String {
    let (mut client, mut response) = (connect(host, PORT), String::new());
    client.write_all(request.as_bytes()).unwrap();
    client.read_to_string(&mut response).unwrap();
    response
}

fn clients_and_requests() {
    let host = Host::loopback_only();
    let mut server = host.user(&format!("softrdma 9p serve . --prometheus {PORT}"));
    server.wait_for_output("listening on");
    cap_memory(&host, &server, 64);

    let status = |request: String| ask(&host, &request)["HTTP/1.1 ".len()..][..3].to_owned();
    let of_length = |bytes: usize| format!("{:a<1$} HTTP/1.1\r\n\r\n", "GET /?", bytes - 13);
    assert_eq!([8 << 10, (8 << 10) + 1, 60_000].map(of_length).map(status), ["200", "431", "431"]);
    let with_headers = |count| format!("GET / HTTP/1.1\r\n{}\r\n", "a: b\r\n".repeat(count));
    assert_eq!([64, 65].map(with_headers).map(status), ["200", "431"]);

    let start = Instant::now();
    let silent: Vec<_> = iter::repeat_with(|| connect(&host, PORT)).take(4).collect();
    // These leave while they wait, and so take no time once it is their turn.
    (0..100).for_each(|_| drop(connect(&host, PORT)));
    assert_eq!(status(with_headers(0)), "200");
    // The kernel's timer may end a tick early.
    assert!(start.elapsed() > Duration::from_millis(2900), "a fifth client did not wait");
    for mut client in silent {
        assert_eq!(client.read(&mut [0]).unwrap(), 0);
    }
}
