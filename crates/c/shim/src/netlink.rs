//! Answers the `rdma` tool's questions about devices and ports, in place of the kernel (`rdma_netlink.h`).
//!
//! Its socket becomes one of `NETLINK_USERSOCK`, where no kernel listens. When a request is refused for that reason,
//! the socket sends the answer to itself.

use std::ffi::{c_int, c_void};
use std::io;
use std::os::fd::BorrowedFd;

use rustix::net::netlink::{self, SocketAddrNetlink};
use rustix::net::{SendFlags, getsockname, sockopt};
use softrdma_device::Fabric;

use crate::calls::fail;
use crate::devices::{self, Shown};
use crate::redirect::{set_errno, within};

const HEADER_LENGTH: usize = 16;
const FIRST_COMMAND: u16 = 5 << 10;
const COMMANDS: std::ops::Range<u16> = FIRST_COMMAND..FIRST_COMMAND + (1 << 10);
const GET: u16 = FIRST_COMMAND + 1;
const PORT_GET: u16 = FIRST_COMMAND + 5;

#[derive(Clone, Copy)]
enum Attribute {
    DeviceIndex = 1,
    DeviceName = 2,
    PortIndex = 3,
    Firmware = 5,
    NodeGuid = 6,
    SystemGuid = 7,
    SubnetPrefix = 8,
    Lid = 9,
    SubnetManagerLid = 10,
    LidMaskCount = 11,
    PortState = 12,
    PhysicalState = 13,
    NodeType = 14,
    InterfaceIndex = 50,
    InterfaceName = 51,
    Protocol = 67,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    let Some(next) = next!(socket: extern "C" fn(c_int, c_int, c_int) -> c_int) else {
        return fail(libc::ENOSYS);
    };
    let is_rdma = (domain, protocol) == (libc::AF_NETLINK, libc::NETLINK_RDMA);
    next(domain, kind, if is_rdma { libc::NETLINK_USERSOCK } else { protocol })
}

type SendTo =
    unsafe extern "C-unwind" fn(c_int, *const u8, usize, c_int, *const c_void, u32) -> isize;

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn sendto(
    socket: c_int,
    bytes: *const u8,
    length: usize,
    flags: c_int,
    address: *const c_void,
    address_length: u32,
) -> isize {
    let Some(next) = next!(sendto: SendTo) else { return fail(libc::ENOSYS) };
    // SAFETY: the arguments go unchanged to the real `sendto`. A netlink socket that refuses a
    // message is open, and has read all of it.
    unsafe {
        let sent = next(socket, bytes, length, flags, address, address_length);
        if sent >= 0 || io::Error::last_os_error().raw_os_error() != Some(libc::ECONNREFUSED) {
            return sent;
        }
        let socket = BorrowedFd::borrow_raw(socket);
        let is_ours = sockopt::socket_domain(socket) == Ok(rustix::net::AddressFamily::NETLINK)
            && sockopt::socket_protocol(socket) == Ok(Some(netlink::USERSOCK));
        if is_ours
            && within(|| serve(socket, std::slice::from_raw_parts(bytes, length)))
                .flatten()
                .is_some()
        {
            return length.cast_signed();
        }
    }
    set_errno(libc::ECONNREFUSED);
    -1
}

fn serve(socket: BorrowedFd<'_>, request: &[u8]) -> Option<()> {
    let (header, attributes) = request.split_first_chunk::<HEADER_LENGTH>()?;
    let [command, flags] = [4, 6].map(|at| u16::from_ne_bytes([header[at], header[at + 1]]));
    COMMANDS.contains(&command).then_some(())?;
    let own = SocketAddrNetlink::try_from(getsockname(socket).ok()?).ok()?;
    let send = |kind: u16, flags: c_int, body: &[u8]| {
        let length = ((HEADER_LENGTH + body.len()) as u32).to_ne_bytes();
        let (kind, flags) = (kind.to_ne_bytes(), (flags as u16).to_ne_bytes());
        let message = [&length[..], &kind, &flags, &header[8..12], &own.pid().to_ne_bytes(), body];
        let _ = rustix::net::sendto(socket, &message.concat(), SendFlags::DONTWAIT, &own);
    };
    let end = |errno: c_int| {
        send(libc::NLMSG_ERROR as u16, 0, &[&(-errno).to_ne_bytes()[..], header].concat())
    };
    let describe = match command {
        GET => device,
        PORT_GET => port,
        _ => {
            end(libc::EOPNOTSUPP);
            return Some(());
        }
    };
    let wanted = device_index(attributes);
    let mut chosen = devices::all();
    chosen.retain(|it| wanted.is_none_or(|index| index as usize == it.index));
    if c_int::from(flags) & libc::NLM_F_DUMP != 0 {
        chosen.iter().for_each(|it| send(command, libc::NLM_F_MULTI, &describe(it).0));
        send(libc::NLMSG_DONE as u16, libc::NLM_F_MULTI, &[0; 4]);
    } else if let ([only], Some(_)) = (&chosen[..], wanted) {
        send(command, 0, &describe(only).0);
        if c_int::from(flags) & libc::NLM_F_ACK != 0 {
            end(0);
        }
    } else {
        end(libc::EINVAL);
    }
    Some(())
}

fn device_index(mut attributes: &[u8]) -> Option<u32> {
    loop {
        let (head, rest) = attributes.split_first_chunk::<4>()?;
        let [length, kind] = [0, 2].map(|at| u16::from_ne_bytes([head[at], head[at + 1]]));
        if kind == Attribute::DeviceIndex as u16 {
            return rest.first_chunk().copied().map(u32::from_ne_bytes);
        }
        attributes = attributes.get(usize::from(length).max(4).next_multiple_of(4)..)?;
    }
}

struct Attributes(Vec<u8>);

impl Attributes {
    /// For a device, the port's index is the number of ports.
    fn naming(it: &Shown) -> Self {
        Self(Vec::new())
            .with(Attribute::DeviceIndex, (it.index as u32).to_ne_bytes())
            .with_text(Attribute::DeviceName, &it.name)
            .with(Attribute::PortIndex, 1u32.to_ne_bytes())
    }

    fn with(mut self, kind: Attribute, value: impl AsRef<[u8]>) -> Self {
        self.0.extend(
            [4 + value.as_ref().len() as u16, kind as u16].map(u16::to_ne_bytes).as_flattened(),
        );
        self.0.extend(value.as_ref());
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    fn with_text(self, kind: Attribute, text: &str) -> Self {
        self.with(kind, format!("{text}\0"))
    }
}

fn device(it: &Shown) -> Attributes {
    const CHANNEL_ADAPTER: u8 = 1;
    let guid = u64::from_be_bytes(it.port.guid()).to_ne_bytes();
    Attributes::naming(it)
        .with_text(Attribute::Firmware, env!("CARGO_PKG_VERSION"))
        .with(Attribute::NodeGuid, guid)
        .with(Attribute::SystemGuid, guid)
        .with(Attribute::NodeType, [CHANNEL_ADAPTER])
        .with_text(
            Attribute::Protocol,
            if it.port.fabric == Fabric::InfiniBand { "ib" } else { "roce" },
        )
}

fn port(it: &Shown) -> Attributes {
    let [(state, _), (physical_state, _)] = it.states();
    let common = Attributes::naming(it)
        .with(Attribute::PortState, [state])
        .with(Attribute::PhysicalState, [physical_state]);
    if it.port.fabric == Fabric::InfiniBand {
        return common
            .with(Attribute::SubnetPrefix, (0xfe80u64 << 48).to_ne_bytes())
            .with(Attribute::Lid, u32::from(it.port.lid()).to_ne_bytes())
            .with(
                Attribute::SubnetManagerLid,
                u32::from(it.port.subnet_manager_lid()).to_ne_bytes(),
            )
            .with(Attribute::LidMaskCount, [0]);
    }
    common
        .with(Attribute::InterfaceIndex, it.port.main().interface_index.to_ne_bytes())
        .with_text(Attribute::InterfaceName, &it.port.main().interface_name)
}
