//! Waiting for clients.

use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use softrdma_os::sleep_on;

use crate::backend::{Incoming, Listening, Offer};
use crate::{Address, Device, Error, Peer, Result};

/// Room for private data in a rejection (12.6.7).
const REJECTION_DATA: usize = 148;

/// Takes connection requests. Its descriptor is readable while one waits.
pub struct Listener {
    #[cfg(feature = "tokio")]
    pub(crate) reactor: crate::asynchronous::Reactor,
    listening: Box<dyn Listening>,
    device: Device,
}

impl Listener {
    /// Listens at one of the device's addresses, or with a wildcard at all of them. Port 0 asks for
    /// any free port.
    pub fn bind(device: &Device, address: impl Into<Address>) -> Result<Self> {
        let address = address.into();
        let listening = Arc::clone(device.adapter()).listen(address).map_err(|error| {
            Error::new(error.kind(), format_args!("cannot listen at {address}: {error}"))
        })?;
        Ok(Self {
            #[cfg(feature = "tokio")]
            reactor: Default::default(),
            listening,
            device: device.clone(),
        })
    }

    /// Where it listens, with the port that it got.
    pub fn address(&self) -> Address {
        self.listening.address()
    }

    /// Waits for a client. Give the request to [`Endpoint::accept`](crate::Endpoint::accept).
    pub fn request(&self, timeout: impl Into<Option<Duration>>) -> Result<ConnectRequest> {
        let (start, timeout) = (Instant::now(), timeout.into());
        loop {
            if let Some(request) = self.try_request()? {
                return Ok(request);
            }
            let left = timeout.map(|timeout| timeout.saturating_sub(start.elapsed()));
            if left == Some(Duration::ZERO) {
                return Err(Error::TIMED_OUT);
            }
            sleep_on([self.as_fd()], left);
        }
    }

    /// Does not wait.
    pub fn try_request(&self) -> Result<Option<ConnectRequest>> {
        let request = self.listening.next_request()?;
        Ok(request.map(|(incoming, offer)| ConnectRequest {
            incoming,
            offer,
            device: self.device.clone(),
        }))
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listening.descriptor()
    }
}

impl AsRawFd for Listener {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Listener").field(&self.address()).finish()
    }
}

/// A client that waits for an answer. Dropping it rejects the client.
pub struct ConnectRequest {
    pub(crate) incoming: Box<dyn Incoming>,
    pub(crate) offer: Offer,
    pub(crate) device: Device,
}

impl ConnectRequest {
    /// Who asks, and with what private data.
    pub fn peer(&self) -> &Peer {
        &self.offer.peer
    }

    /// Turns the client down, with up to 148 bytes for its [`Error::rejection`].
    pub fn reject(self, private_data: &[u8]) -> Result<()> {
        Error::at_most("the length of private_data", private_data.len(), REJECTION_DATA)?;
        self.incoming.reject(private_data)
    }
}

impl fmt::Debug for ConnectRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ConnectRequest").field(&self.peer().address).finish()
    }
}
