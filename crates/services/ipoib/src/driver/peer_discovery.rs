//! Finds a host's datagram queue pair: a connection request and its rejection each carry one number.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Instant;

use softrdma::{Channel, ConnectOptions, Device, ErrorKind, Listener, QueueOptions};

use super::line::Line;
use crate::Error;
use crate::node::Node;
use crate::wire::{Partition, PrivateData};

/// Requests come no faster than they are answered, unless someone floods us.
pub const REQUESTS_PER_TURN: usize = 16;

/// The other end names us by the address that a request comes from, so the routes must not choose it.
pub fn introducing(own: PrivateData) -> ConnectOptions {
    ConnectOptions::new().source(own.node.ip()).private_data(own.to_bytes())
}

pub struct PeerDiscovery {
    device: Device,
    own: PrivateData,
    port: u16,
    /// `None` if another interface on this address has the port.
    pub listener: Option<Listener>,
    pub unanswered: HashMap<IpAddr, Line>,
}

impl PeerDiscovery {
    pub fn new(
        device: &Device,
        own: PrivateData,
        partition: Partition,
        has_peers: bool,
    ) -> Result<Self, Error> {
        let port = partition.greeting_port();
        let listener = match Listener::bind(device, (own.node.ip(), port)) {
            Ok(listener) => Some(listener),
            Err(error) if error.kind() != ErrorKind::AddressInUse => return Err(error.into()),
            Err(_) if has_peers => return Err(Error::PeerPortTaken(own.node.ip())),
            Err(_) => None,
        };
        Ok(Self { device: device.clone(), own, port, listener, unanswered: HashMap::new() })
    }

    /// The node asks again if this comes to nothing.
    pub fn greet(&mut self, now: Instant, host: IpAddr) {
        let start = || {
            let smallest = QueueOptions::new().send_depth(1).receive_depth(1).receive_length(1);
            let channel = Channel::reliable(&self.device, &smallest)?;
            channel.start_connect((host, self.port), &introducing(self.own))?;
            Line::new(now, channel)
        };
        match start() {
            Ok(line) => drop(self.unanswered.insert(host, line)),
            Err(error) => tracing::debug!("cannot greet {host}: {error}"),
        }
    }

    pub fn answer(&self, now: Instant, node: &mut Node<Device>) {
        let requests = std::iter::from_fn(|| self.listener.as_ref()?.try_request().ok()?);
        for request in requests.take(REQUESTS_PER_TURN) {
            let greeter =
                PrivateData::parse(request.peer().address.ip(), &request.peer().private_data);
            if greeter.is_some_and(|greeter| node.handle_greeting(now, greeter.node)) {
                // The greeter asks again if this is lost.
                let _ = request.reject(&self.own.to_bytes());
            }
        }
    }

    pub fn take_answers(&mut self, now: Instant, node: &mut Node<Device>) {
        self.unanswered.retain(|host, line| {
            if !line.begin_turn(now) {
                return true;
            }
            let error = match line.channel.try_connected() {
                Ok(connected) => return connected.is_none(),
                Err(error) => error,
            };
            if let Some(answer) = error.rejection().and_then(|data| PrivateData::parse(*host, data))
            {
                node.handle_greeting(now, answer.node);
            }
            false
        });
    }
}
