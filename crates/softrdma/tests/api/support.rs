//! Two devices, and channels between them.

use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};
use std::{env, thread};

use softrdma::*;

/// It is there to catch hangs, and measures nothing.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Makes a test of each function, which takes a [`World`], for each setting.
macro_rules! in_every_setting {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn as_configured() {
                crate::support::World::run(crate::support::as_configured(), super::$test);
            }
            in_every_setting! { @each $test:
                udp = Udp,
                ocrdma_local = Auto Ocrdma, ocrdma_udp = Udp Ocrdma,
                connectx2_local = Auto ConnectX2, connectx2_udp = Udp ConnectX2,
                rxe_local = Auto Rxe, rxe_udp = Udp Rxe,
                minimal_local = Auto Minimal, minimal_udp = Udp Minimal,
            }
        }
    )*};
    (@each $test:ident: $($name:ident = $link:ident $($profile:ident)?,)*) => {$(
        #[test]
        fn $name() {
            let options = crate::support::built_in().link(softrdma::Link::$link);
            $(let options = options.profile(softrdma::Profile::$profile);)?
            crate::support::World::run(options, super::$test);
        }
    )*};
}

pub fn built_in() -> DeviceOptions {
    DeviceOptions::new().name("soft0").address(Ipv4Addr::LOCALHOST)
}

/// On the loopback, unless the variables name a device or an address.
pub fn as_configured() -> DeviceOptions {
    let is_named =
        ["SOFTRDMA_DEVICE", "SOFTRDMA_ADDRESS"].iter().any(|it| env::var_os(it).is_some());
    if is_named { DeviceOptions::new() } else { built_in() }
}

pub struct World {
    pub near: Device,
    pub far: Device,
}

impl World {
    /// Every test must also leave no buffer behind.
    pub fn run(options: DeviceOptions, test: impl FnOnce(&Self)) {
        let world = Self { near: options.open().unwrap(), far: options.open().unwrap() };
        test(&world);
        assert_eq!((world.near.buffers_in_use(), world.far.buffers_in_use()), (0, 0));
    }

    pub fn ip(&self) -> IpAddr {
        self.far.addresses()[0]
    }

    pub fn listen(&self) -> Listener {
        Listener::bind(&self.far, (self.ip(), 0)).unwrap()
    }

    /// The near one, which is the client, and the far one.
    pub fn channels(&self, options: &QueueOptions) -> (Channel, Channel) {
        self.channels_on(options, &ConnectOptions::new())
    }

    pub fn channels_on(
        &self,
        options: &QueueOptions,
        terms: &ConnectOptions,
    ) -> (Channel, Channel) {
        let [near, far] = [&self.near, &self.far].map(|it| Channel::reliable(it, options).unwrap());
        self.connect(&near, &far, terms);
        (near, far)
    }

    /// The far end has no receive posted, so whatever the channel sends stays in its queue.
    pub fn stalled(&self, options: &QueueOptions) -> (Channel, QueuePair) {
        let near = Channel::reliable(&self.near, options).unwrap();
        let far = QueuePair::reliable(&self.far, &small()).unwrap();
        self.connect(&near, &far, &ConnectOptions::new());
        (near, far)
    }

    pub fn connect(&self, near: &Endpoint, far: &Endpoint, terms: &ConnectOptions) {
        let listener = self.listen();
        thread::scope(|scope| {
            scope.spawn(|| far.accept(listener.request(TIMEOUT).unwrap(), terms, TIMEOUT).unwrap());
            near.connect(listener.address(), terms, TIMEOUT).unwrap();
        });
    }
}

pub const DEPTH: usize = 8;

/// Queues that every device can have, and that are quickly filled.
pub fn small() -> QueueOptions {
    QueueOptions::new().send_depth(DEPTH).receive_depth(DEPTH)
}

/// Bytes in which a misplaced piece shows.
pub fn pattern(length: usize) -> Vec<u8> {
    (0..length as u32).map(|n| (n.wrapping_mul(0x9e37_79b9) >> 24) as u8).collect()
}

pub fn numbered(device: &Device, number: usize) -> Buffer {
    device.allocate_from(&number.to_be_bytes()).unwrap()
}

pub fn number_in(bytes: &[u8]) -> usize {
    usize::from_be_bytes(*bytes.first_chunk().unwrap())
}

pub fn joined(list: &BufferList) -> Vec<u8> {
    list.iter().map(|buffer| &buffer[..]).collect::<Vec<_>>().concat()
}

/// Takes `count` numbered messages at a bare queue pair.
pub fn take_numbers(pair: &QueuePair, count: usize) -> Vec<usize> {
    let post = || pair.post_receive(0, pair.device().allocate(8).unwrap()).unwrap();
    (0..count.min(DEPTH)).for_each(|_| post());
    let take = |taken| {
        let completion = pair.wait(TIMEOUT).unwrap();
        assert_eq!(completion.status, Ok(()));
        if taken + DEPTH < count {
            post();
        }
        number_in(&completion.buffers[0])
    };
    (0..count).map(take).collect()
}

pub fn run(channel: &Channel, work: Work) -> Result<BufferList> {
    channel.submit(work, TIMEOUT)?.finish(TIMEOUT)
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "gave up waiting");
        thread::sleep(Duration::from_micros(200));
    }
}

#[track_caller]
pub fn assert_fails<T, E: Into<Error>>(result: Result<T, E>, kind: ErrorKind, words: &str) {
    let error = result.err().expect("it should have failed").into();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}
