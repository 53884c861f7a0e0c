//! A target whose keys never end, against an initiator whose memory is capped.

use softrdma::{Channel, ConnectOptions, DeviceOptions, Listener, QueueOptions, Work};
use softrdma_iscsi::iser;
use softrdma_iscsi::pdu::{LoginResponse, Request, Response};

use super::url;
use crate::commands::assert_fails;
use crate::harness::{Network, Suite, TIMEOUT};

pub fn register(suite: &mut Suite) {
    suite.add("iser_initiator::an_endless_login_is_given_up", &["prlimit"], endless_login);
}

fn endless_login() {
    let network = Network::new(2);
    let [server, client] = &network.hosts[..] else { unreachable!() };
    let (address, cap) = (server.ipv4, 64 << 20);
    let command = format!("prlimit --data={cap} softrdma iser copy {} copy", url(address, 0));
    server.enter(|| {
        let device = DeviceOptions::new().address(address).open().unwrap();
        let listener = Listener::bind(&device, (address, 3260)).unwrap();
        for (length, answers, complaint) in [(0, 33, "does not end"), (8192, 9, "65536 bytes")] {
            let initiator = client.user(&command);
            let channel =
                Channel::reliable(&device, &QueueOptions::new().receive_length(9000)).unwrap();
            let terms = ConnectOptions::new()
                .private_data(iser::PrivateData { invalidation: false }.encode());
            channel.accept(listener.request(TIMEOUT).unwrap(), &terms, TIMEOUT).unwrap();
            (0..answers).for_each(|_| promise_more(&channel, length));
            assert_fails(initiator, complaint);
        }
    });
}

/// Answers a login request with `length` bytes of keys.
fn promise_more(channel: &Channel, length: usize) {
    let message = channel.receive(TIMEOUT).unwrap();
    let request = Request::parse(iser::Message::parse(&message.data).unwrap().basic).unwrap();
    let Request::LoginRequest(request) = request else { panic!("{request:?}") };
    let response = LoginResponse { continues: true, tag: request.tag, ..Default::default() };
    let headers = iser::Header::default().before(&Response::from(response).encode(length));
    let pdu = channel.device().allocate_from(&[&headers[..], &vec![b'a'; length]].concat());
    channel.submit(Work::send(pdu.unwrap()), TIMEOUT).unwrap();
}
