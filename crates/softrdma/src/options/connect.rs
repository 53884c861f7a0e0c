//! One end's terms for a connection.

use std::net::IpAddr;
use std::time::Duration;

use softrdma_device::cm::{Parameters, Timeout};

use crate::{Error, Limits, Result};

const MAX_RETRIES: u8 = 7;

/// This end's terms, for connecting or accepting.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ConnectOptions {
    private_data: Vec<u8>,
    retries: Option<u8>,
    receiver_retries: Option<u8>,
    read_depth: Option<u8>,
    served_read_depth: Option<u8>,
    ack_delay: Duration,
    pub(crate) source: Option<IpAddr>,
}

impl ConnectOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Bytes for the program at the other end: up to 56 to a port, 92 to a raw service id, and 196
    /// when accepting.
    pub fn private_data(self, bytes: impl AsRef<[u8]>) -> Self {
        Self { private_data: bytes.as_ref().to_vec(), ..self }
    }

    /// How often this end repeats an unacknowledged request, whatever the peer asks for. A client
    /// also proposes it to the server. The default, and the most, is 7.
    pub fn retries(self, count: u8) -> Self {
        Self { retries: Some(count), ..self }
    }

    /// The RNR retry count: how often this end repeats a message that met no receive, whatever the
    /// peer asks for. It is also proposed to the peer. The default is 7, which means for ever.
    pub fn receiver_retries(self, count: u8) -> Self {
        Self { receiver_retries: Some(count), ..self }
    }

    /// The most reads and atomics that this end has outstanding, if the peer serves as many. The
    /// default is the device's limit.
    pub fn read_depth(self, requests: u8) -> Self {
        Self { read_depth: Some(requests), ..self }
    }

    /// The most reads and atomics that this end serves at once. The default is the device's limit.
    pub fn served_read_depth(self, requests: u8) -> Self {
        Self { served_read_depth: Some(requests), ..self }
    }

    /// When accepting, tells the client that acknowledgements may be this late, which lengthens its
    /// timeout. A system device sends its own figure instead.
    pub fn ack_delay(self, delay: Duration) -> Self {
        Self { ack_delay: delay, ..self }
    }

    /// When connecting, the device's address to connect from. By default the host's routes choose.
    pub fn source(self, ip: impl Into<IpAddr>) -> Self {
        Self { source: Some(ip.into().to_canonical()), ..self }
    }

    pub(crate) fn parameters(&self, limits: &Limits, data_limit: usize) -> Result<Parameters> {
        let up_to = |option, wanted: Option<u8>, limit: u8| {
            let value = wanted.unwrap_or(limit);
            Error::at_most(option, value.into(), limit.into()).map(|()| value)
        };
        Error::at_most("the length of private_data", self.private_data.len(), data_limit)?;
        let mut delays = (0..Timeout::LONGEST.0).map(Timeout);
        Ok(Parameters {
            data: self.private_data.clone(),
            retry_count: up_to("retries", self.retries, MAX_RETRIES)?,
            rnr_retry_count: up_to("receiver_retries", self.receiver_retries, MAX_RETRIES)?,
            initiator_depth: up_to("read_depth", self.read_depth, limits.read_depth)?,
            responder_depth: up_to(
                "served_read_depth",
                self.served_read_depth,
                limits.served_read_depth,
            )?,
            ack_delay: (delays.find(|delay| delay.duration() >= self.ack_delay))
                .unwrap_or(Timeout::LONGEST),
            flow_control: true,
            ..Parameters::default()
        })
    }
}
