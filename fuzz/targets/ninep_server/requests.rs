//! Requests about a few fids and names.

use softrdma_fuzz::Dice;
use softrdma_ninep_protocol::{
    AttributeMask, ChangeMask, Changes, Data, Durability, Fid, Lock, LockFlags, LockKind,
    OpenFlags, Request, Tag, Time, UnlinkFlags, VERSION, XattrFlags,
};

/// Even a server that followed these would first arrive in the temporary directory, and be stopped.
const NAMES: [&[u8]; 12] = [
    b"file",
    b"directory",
    b"link",
    b"a",
    b"b",
    b"..",
    b".",
    b"secret",
    b"../secret",
    b"",
    b"a\0",
    &[b'n'; 256],
];
const ATTRIBUTES: [&[u8]; 5] =
    [b"user.a", b"", b"security.capability", b"system.posix_acl_access", &[b'n'; 256]];
/// Files, a FIFO, a socket, a device, and set-id bits.
const MODES: [u32; 8] = [0o755, 0o100644, 0, 0o010644, 0o140644, 0o020644, 0o6755, u32::MAX];
const DATA: [u8; 300] = [2; 300];

fn any_fid(dice: &mut Dice) -> Fid {
    Fid(dice.below(6) as u32)
}

pub fn any(dice: &mut Dice) -> Request<'static> {
    let (fid, gid) = (any_fid(dice), 0);
    let name = |dice: &mut Dice| dice.pick(&NAMES);
    let flags = |dice: &mut Dice| {
        OpenFlags::from_bits_retain(
            dice.number() as u32 | dice.pick(&[0, 0o1000, 0o2000, 0o4000, 0o200000, 0o4000000]),
        )
    };
    let kind = |dice: &mut Dice| dice.pick(&[LockKind::Read, LockKind::Write, LockKind::Unlock]);
    let lock = |dice: &mut Dice| Lock {
        start: dice.number(),
        length: dice.number(),
        process: dice.below(3) as u32,
        client: b"host",
    };
    let time =
        |dice: &mut Dice| Time { seconds: dice.number().cast_signed(), nanoseconds: dice.number() };
    match dice.below(32) {
        0..4 => Request::Walk {
            fid,
            new_fid: any_fid(dice),
            names: (0..dice.below(4)).map(|_| name(dice)).collect(),
        },
        4 | 5 => Request::Open { fid, flags: flags(dice) },
        6 => Request::Create {
            fid,
            name: name(dice),
            flags: flags(dice),
            mode: dice.pick(&MODES),
            gid,
        },
        7 => Request::Read { fid, offset: dice.number(), count: dice.number() as u32 },
        8 => Request::Write {
            fid,
            offset: dice.number(),
            data: Data(&DATA[..dice.number() as usize % DATA.len()]),
        },
        9 => Request::ReadDir { fid, offset: dice.number(), count: dice.number() as u32 },
        10 => Request::Clunk { fid },
        11 => Request::Remove { fid },
        12 => Request::Mkdir { directory: fid, name: name(dice), mode: dice.pick(&MODES), gid },
        13 => Request::Symlink { directory: fid, name: name(dice), target: name(dice), gid },
        14 => Request::Mknod {
            directory: fid,
            name: name(dice),
            mode: dice.pick(&MODES),
            major: 0,
            minor: 0,
            gid,
        },
        15 => Request::Link { directory: any_fid(dice), fid, name: name(dice) },
        16 => Request::Rename { fid, directory: any_fid(dice), name: name(dice) },
        17 => Request::RenameAt {
            old_directory: fid,
            old_name: name(dice),
            directory: any_fid(dice),
            name: name(dice),
        },
        18 => Request::UnlinkAt {
            directory: fid,
            name: name(dice),
            flags: UnlinkFlags::from_bits_retain(dice.pick(&[0, 0x200, 1])),
        },
        19 => Request::ReadLink { fid },
        20 => Request::GetAttr { fid, mask: AttributeMask::BASIC },
        21 => {
            let changes = Changes {
                valid: ChangeMask::from_bits_retain(dice.below(1024) as u32),
                mode: dice.pick(&MODES),
                uid: dice.number() as u32,
                gid: dice.number() as u32,
                size: dice.number(),
                accessed: time(dice),
                modified: time(dice),
            };
            if dice.flag() {
                let names = (0..dice.below(4)).map(|_| name(dice)).collect();
                return Request::Visit { fid, names, qids: Vec::new(), changes };
            }
            Request::SetAttr { fid, changes }
        }
        22 => Request::StatFs { fid },
        23 => Request::XattrWalk { fid, new_fid: any_fid(dice), name: dice.pick(&ATTRIBUTES) },
        24 => {
            let flags = XattrFlags::from_bits_retain(dice.number() as u32);
            Request::XattrCreate { fid, name: dice.pick(&ATTRIBUTES), size: dice.number(), flags }
        }
        25 => Request::Fsync { fid, durability: dice.pick(&[Durability::All, Durability::Data]) },
        26 | 27 => Request::Lock {
            fid,
            kind: kind(dice),
            flags: LockFlags::from_bits_retain(dice.rarely().into()),
            lock: lock(dice),
        },
        28 => Request::GetLock { fid, kind: kind(dice), lock: lock(dice) },
        29 => Request::Flush { old_tag: Tag(dice.below(5) as u16) },
        30 if dice.flag() => Request::Version {
            msize: dice.number() as u32,
            version: dice.pick(&[VERSION, b"9P2000"]),
        },
        30 => Request::Auth { auth_fid: fid, user: b"", aname: b"", uid: 0 },
        _ => Request::Attach {
            fid,
            auth_fid: Fid(dice.mostly(u32::MAX)),
            user: b"",
            aname: name(dice),
            uid: 0,
        },
    }
}
