//! A program that reads in order finds its next bytes asked for.

use std::io::Read;
use std::thread;

use softrdma_ninep::Options;
use softrdma_ninep_protocol::{Data, Reply, Request};

use crate::peer::{Peer, Transport, open};

#[test]
fn a_read_that_needs_no_request_still_asks_for_what_follows() {
    const BLOCK: usize = 4096;
    const END: u64 = 3 * BLOCK as u64;
    for transport in Transport::ALL {
        let device = transport.device();
        let (client, peer) = Peer::connect(device.as_ref(), Options::new());
        let mut file = open(&client, &peer);
        thread::scope(|scope| {
            scope.spawn(|| {
                for _ in (0..END).step_by(BLOCK) {
                    assert_eq!(file.read(&mut [0; BLOCK]).unwrap(), BLOCK);
                }
            });
            loop {
                let frame = peer.next();
                let (tag, Request::Read { offset, count, .. }) = Request::parse(&frame).unwrap()
                else {
                    panic!("it is not a read");
                };
                peer.reply(tag, &Reply::Read { data: Data(&vec![1; count as usize]) });
                if offset >= END {
                    break;
                }
            }
        });
    }
}
