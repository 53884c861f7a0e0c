//! Both of our ends together.

use std::io;
use std::net::SocketAddr;

use softrdma::{Link, Profile};
use softrdma_iser::{ErrorKind, Initiator, Request};
use softrdma_iser_target::{Config, Server, TargetConfig};

use crate::memory::Memory;
use crate::{TARGET, TIMEOUT, device, random_bytes};

const MEBIBYTE: usize = 1 << 20;
const ONE_WAY: &str = "initiator ann a-secret-of-anns";
const MUTUAL: &str = "initiator ann a-secret-of-anns\ntarget disk a-secret-of-the-disks";

pub struct Served {
    pub address: SocketAddr,
    server: Server,
}

impl Served {
    pub fn start(device: &softrdma::Device, disks: &[&Memory], secrets: Option<&str>) -> Self {
        let disks = disks.iter().map(|memory| memory.boxed()).collect();
        let mut target = TargetConfig::new(TARGET.parse().unwrap(), disks).unwrap();
        target.access.secrets = secrets.map(|lines| lines.parse().unwrap());
        let server = Server::new(Config::default(), Some(device));
        Self { address: server.serve(&[([127, 0, 0, 1], 0).into()], &[target]).unwrap()[0], server }
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.server.stop().unwrap();
    }
}

/// The old bug: a target that took the wrong SGE limit could neither respond nor read.
#[test]
fn both_ends_move_one_mebibyte_commands_under_every_profile() {
    const COMMANDS: usize = 12;
    for profile in [Profile::Ocrdma, Profile::ConnectX2, Profile::Minimal].map(Some) {
        for (at_target, at_initiator, link) in [
            (profile, profile, Link::Udp),
            (profile, None, Link::Auto),
            (None, profile, Link::Auto),
        ] {
            let memory = Memory::random(COMMANDS * MEBIBYTE);
            let served = Served::start(&device(at_target, link), &[&memory], Some(MUTUAL));
            let device = device(at_initiator, link);
            let initiator = Initiator::new(&device).secrets(MUTUAL).unwrap();
            assert_eq!(initiator.targets(served.address).unwrap(), [TARGET]);
            let mut disk = initiator.open(served.address, TARGET, 0).unwrap();

            let bytes = random_bytes(COMMANDS * MEBIBYTE);
            for (offset, chunk) in (0..).step_by(MEBIBYTE).zip(bytes.chunks(MEBIBYTE)) {
                disk.submit(offset, Request::write(offset, device.allocate_from(chunk).unwrap()));
            }
            (0..COMMANDS).for_each(|_| drop(disk.complete(TIMEOUT).unwrap().result.unwrap()));
            assert!(memory.contents().bytes == bytes);
            assert!(disk.read(0, bytes.len()).unwrap()[..] == bytes);
            let contents = memory.contents();
            assert_eq!((contents.longest_write, contents.longest_read), (MEBIBYTE, MEBIBYTE));
            drop(contents);

            memory.contents().failure = Some(io::ErrorKind::Other);
            let error = disk.write(0, &bytes[..MEBIBYTE]).unwrap_err();
            assert!(error.to_string().contains("write error"), "{error}");
            disk.close().unwrap();
            assert_eq!(device.buffers_in_use(), 0);
        }
    }
}

#[test]
fn chap_admits_only_the_right_secrets_at_either_end() {
    let device = device(None, Link::Auto);
    let wrong_initiator = "initiator ann not-anns-secret";
    let wrong_target = "initiator ann a-secret-of-anns\ntarget disk not-the-disks-secret";
    for (at_target, at_initiator, is_admitted) in [
        (Some(ONE_WAY), Some(ONE_WAY), true),
        (Some(MUTUAL), Some(MUTUAL), true),
        (Some(MUTUAL), Some(ONE_WAY), true),
        (None, Some(ONE_WAY), true),
        (Some(ONE_WAY), None, false),
        (Some(ONE_WAY), Some(wrong_initiator), false),
        (Some(MUTUAL), Some(wrong_target), false),
        (Some(ONE_WAY), Some(MUTUAL), false),
        (None, Some(MUTUAL), false),
    ] {
        let served = Served::start(&device, &[&Memory::random(4096)], at_target);
        let initiator =
            at_initiator.into_iter().try_fold(Initiator::new(&device), Initiator::secrets);
        let outcome = initiator.unwrap().open(served.address, TARGET, 0);
        let refusal = outcome.and_then(|disk| disk.close()).err().map(|error| error.kind());
        assert_eq!(
            refusal,
            (!is_admitted).then_some(ErrorKind::Authentication),
            "{at_target:?} {at_initiator:?}"
        );
    }
}

#[test]
fn each_refusal_has_its_kind_and_leaves_the_disk_usable() {
    let (device, plain, mut locked) =
        (device(None, Link::Auto), Memory::random(8192), Memory::random(16384));
    (locked.read_only, locked.block_size) = (true, 4096);
    let served = Served::start(&device, &[&plain, &locked], None);
    let initiator = Initiator::new(&device);
    let disks = initiator.disks(served.address, TARGET).unwrap();
    let facts: Vec<_> =
        disks.iter().map(|it| (it.lun(), it.size(), it.block_size(), it.is_read_only())).collect();
    assert_eq!(facts, [(0, 8192, 512, false), (1, 16384, 4096, true)]);

    let open = |target, lun| initiator.open(served.address, target, lun);
    assert_eq!(open(TARGET, 2).unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(open("iqn.2000-01.com.example:other", 0).unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(open(TARGET, u16::MAX).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(open(TARGET, 1).unwrap().write(0, b"x").unwrap_err().kind(), ErrorKind::ReadOnly);

    let mut disk = open(&TARGET.to_uppercase(), 0).unwrap();
    for offset in [8192, u64::MAX] {
        assert_eq!(disk.read(offset, 1).unwrap_err().kind(), ErrorKind::OutOfRange);
    }
    plain.contents().failure = Some(io::ErrorKind::StorageFull);
    assert_eq!(disk.write(0, b"x").unwrap_err().kind(), ErrorKind::NoSpace);
    plain.contents().failure = None;
    disk.write(8189, b"end").unwrap();
    assert_eq!(&disk.read(8189, 3).unwrap()[..], b"end");
    assert!(disk.read(8192, 0).unwrap().is_empty());
}

#[test]
fn durable_requests_and_flushes_reach_the_storage_and_plain_writes_do_not_wait_for_it() {
    let (device, memory) = (device(None, Link::Auto), Memory::random(MEBIBYTE));
    let served = Served::start(&device, &[&memory], None);
    let mut disk = Initiator::new(&device).open(served.address, TARGET, 0).unwrap();
    let another_device = crate::device(None, Link::Auto);
    let write = || Request::write(0, another_device.allocate_from(&[7; 65536]).unwrap());
    for (request, flushes) in [
        (write(), false),
        (write().durable(), true),
        (Request::zero(512, 512, false), false),
        (Request::flush(), true),
        (Request::zero(512, 512, true).durable(), true),
    ] {
        memory.contents().flushes = 0;
        disk.execute(request).unwrap();
        assert_eq!(memory.contents().flushes > 0, flushes);
    }
    assert_eq!(memory.contents().bytes[511..1025], [&[7], &[0; 512][..], &[7]].concat());
}
