//! Safe RDMA, on a built-in software device or on real adapters.
//!
//! The built-in device speaks RoCEv2 from an ordinary process, with no adapter, kernel module, root or
//! set-up, so it works in a plain `cargo test`. Name another device, and the same code runs on the
//! system's libibverbs and librdmacm, which are loaded then and not needed before.
//!
//! ```
//! use std::thread;
//! use softrdma::{Channel, ConnectOptions, DeviceOptions, Listener, QueueOptions, Result};
//!
//! let device = DeviceOptions::new().address([127, 0, 0, 1]).open()?;
//! let listener = Listener::bind(&device, ([127, 0, 0, 1], 0))?;
//! let address = listener.address();
//!
//! let server = Channel::reliable(&device, &QueueOptions::new())?;
//! let echo = thread::spawn(move || -> Result<()> {
//!     server.accept(listener.request(None)?, &ConnectOptions::new(), None)?;
//!     while let Ok(message) = server.receive(None) {
//!         server.send(message.data, None)?;
//!     }
//!     Ok(())
//! });
//!
//! let client = Channel::reliable(&device, &QueueOptions::new())?;
//! client.connect(address, &ConnectOptions::new(), None)?;
//! client.send(device.allocate_from(b"hello")?, None)?;
//! assert_eq!(&client.receive(None)?.data[..], b"hello");
//! client.close();
//! echo.join().unwrap()?;
//! # Ok::<(), softrdma::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Open a device | [`Device`], [`DeviceOptions`] |
//! | Hold bytes | [`Buffer`], [`BufferList`] |
//! | Let a peer at them | [`Region`], [`RemoteBuffer`] |
//! | Connect | [`Listener`], [`Endpoint`] |
//! | Send, write and read | [`Work`], on a [`Channel`] or a bare [`QueuePair`] |
//!
//! # Waiting
//!
//! A call that waits takes a timeout: a [`Duration`](std::time::Duration), or `None` for ever. For an
//! event loop there are calls that do not wait, and a [`Notifier`]. With the feature `tokio`, the
//! calls that end in `_async` wait in the runtime that first awaits that endpoint or listener, which
//! needs its I/O driver.
//!
//! # Ownership
//!
//! Objects may be dropped in any order, or leaked. The device never touches memory that you can name.
//!
//! A buffer that is posted belongs to the queue until its completion returns it:
//!
//! ```compile_fail,E0382
//! # use softrdma::*;
//! fn send(channel: &Channel, mut buffer: Buffer) {
//!     let _ = channel.send(buffer, None);
//!     buffer[0] = 1;
//! }
//! ```
//! ```compile_fail,E0382
//! # use softrdma::*;
//! fn receive(pair: &QueuePair, buffer: Buffer) -> u8 {
//!     let _ = pair.post_receive(1, buffer);
//!     buffer[0]
//! }
//! ```
//!
//! No slice of it can be kept meanwhile:
//!
//! ```compile_fail,E0505
//! # use softrdma::*;
//! fn read(channel: &Channel, buffer: Buffer, remote: RemoteBuffer) -> u8 {
//!     let bytes: &[u8] = &buffer;
//!     let _ = channel.submit(Work::read(buffer, remote), None);
//!     bytes[0]
//! }
//! ```
//!
//! Memory that a peer may write is not a slice:
//!
//! ```compile_fail,E0308
//! # use softrdma::*;
//! fn view(region: &Region) -> &[u8] {
//!     region
//! }
//! ```
//! ```compile_fail,E0382
//! # use softrdma::*;
//! fn expose(device: &Device, buffer: Buffer) -> u8 {
//!     let _region = device.expose(buffer, Access::WRITE);
//!     buffer[0]
//! }
//! ```
//!
//! A permit is good for one submission:
//!
//! ```compile_fail,E0382
//! # use softrdma::*;
//! fn twice(permit: Permit<'_>, first: Work, second: Work) {
//!     let _ = permit.submit(first);
//!     let _ = permit.submit(second);
//! }
//! ```

#![deny(missing_docs, missing_debug_implementations)]

mod address;
#[cfg(feature = "tokio")]
mod asynchronous;
mod backend;
mod channel;
mod completion;
mod device;
mod endpoint;
mod engine;
mod error;
mod events;
mod listener;
mod memory;
mod notifier;
mod options;
mod queue_pair;
mod work;

pub use address::{Address, DatagramAddress, Destination, Peer};
pub use channel::{Channel, Permit, Transfer};
pub use completion::{Arrival, Completion, Message, Status};
pub use device::{Device, Limits};
pub use endpoint::{Endpoint, Usage};
pub use error::{Error, ErrorKind, Result, Returned};
pub use events::{DeviceEvent, DeviceEvents};
pub use listener::{ConnectRequest, Listener};
pub use memory::{Access, Buffer, BufferList, IntoBuffers, Region, RemoteBuffer};
pub use notifier::Notifier;
pub use options::{ConnectOptions, DeviceOptions, Link, Profile, QueueOptions};
pub use queue_pair::QueuePair;
pub use work::Work;
