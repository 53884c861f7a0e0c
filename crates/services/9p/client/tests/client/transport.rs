//! What TCP must do to be like a channel.

use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use softrdma_ninep_protocol::transport::{Capacity, Connection};

use crate::peer::TIMEOUT;

#[test]
fn two_ends_that_both_send_first_do_not_deadlock() {
    const LENGTH: u32 = 1 << 20;
    const PAUSE: Duration = Duration::from_millis(10);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let finished = AtomicUsize::new(0);
    let exchange = |stream| {
        let capacity = Capacity { message_length: LENGTH as usize, depth: 32 };
        let connection = Connection::over_tcp(stream, capacity).unwrap();
        let message =
            |number| [&LENGTH.to_le_bytes(), &vec![number; LENGTH as usize - 4][..]].concat();
        for number in 0..32 {
            let mut frame = connection.allocate(LENGTH as usize).unwrap();
            frame.copy_from_slice(&message(number));
            connection.send(frame, Some(Duration::ZERO)).unwrap();
        }
        for number in 0..32 {
            assert!(connection.receive(Some(TIMEOUT)).unwrap().unwrap()[..] == message(number));
        }
        // Its own sends go on only while it receives.
        finished.fetch_add(1, Ordering::Relaxed);
        while finished.load(Ordering::Relaxed) < 2 && connection.receive(Some(PAUSE)).is_ok() {}
    };
    thread::scope(|scope| {
        scope.spawn(|| exchange(listener.accept().unwrap().0));
        exchange(near);
    });
}
