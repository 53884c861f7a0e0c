//! What the view holds, in the formats that Linux uses.

use std::collections::BTreeMap;
use std::path::PathBuf;

use softrdma_device::wire::Gid;
use softrdma_device::{DEVICE_NAME, Port};

/// Programs check that it is a character device that they may read and write, and no more.
pub const DEVICE_NODE: &str = "/dev/infiniband/uverbs0";
pub const DEVICE_STAND_IN: &str = "/dev/null";

#[derive(Hash)]
pub enum Entry {
    Line(String),
    Directory,
    Link(&'static str),
}

/// By path, without the leading slash. Directories above an entry are implied.
pub type Contents = BTreeMap<PathBuf, Entry>;

pub fn describe(port: &Port, is_down: bool) -> Contents {
    let mut contents = Contents::new();
    let mut add = |directory: &str, lines: &[(&str, &str)]| {
        for (name, line) in lines {
            contents.insert(format!("{directory}/{name}").into(), Entry::Line((*line).into()));
        }
    };
    let device = format!("sys/class/infiniband/{DEVICE_NAME}");
    let guid = in_groups(&port.guid());
    add(&device, &[("node_guid", &guid), ("sys_image_guid", &guid)]);
    add(&device, DEVICE);
    add(&format!("{device}/ports/1"), PORT);
    add(&format!("{device}/ports/1"), if is_down { DOWN } else { UP });
    add(&format!("{device}/ports/1"), &[("lid", &format!("{:#x}", port.lid()))]);
    for (index, address) in port.gids.iter().enumerate() {
        let index = index.to_string();
        let mut add = |table, line| add(&format!("{device}/ports/1/{table}"), &[(&index, line)]);
        let gid = in_groups(&Gid::from(address.ip).0);
        add("gids", &gid);
        add("gid_attrs/types", "RoCE v2");
        add("gid_attrs/ndevs", &address.interface_name);
    }
    add("sys/class/infiniband_verbs", VERBS);
    let interface = format!("{device}/device/net/{}", port.gids[0].interface_name);
    contents.insert(interface.into(), Entry::Directory);
    contents.insert(DEVICE_NODE[1..].into(), Entry::Link(DEVICE_STAND_IN));
    contents
}

const DEVICE: &[(&str, &str)] = &[
    ("node_type", "1: CA"),
    ("node_desc", "softrdma"),
    ("fw_ver", env!("CARGO_PKG_VERSION")),
    ("device/numa_node", "-1"),
];

const UP: &[(&str, &str)] = &[("state", "4: ACTIVE"), ("phys_state", "5: LinkUp")];
const DOWN: &[(&str, &str)] = &[("state", "1: DOWN"), ("phys_state", "3: Disabled")];

const PORT: &[(&str, &str)] = &[
    ("link_layer", "Ethernet"),
    ("rate", "100 Gb/sec (4X EDR)"),
    ("cap_mask", "0x04010000"),
    ("lid_mask_count", "0"),
    ("sm_lid", "0x0"),
    ("sm_sl", "0"),
    ("pkeys/0", "0xffff"),
];

const VERBS: &[(&str, &str)] = &[("abi_version", "6"), ("uverbs0/ibdev", DEVICE_NAME)];

/// Like `fe80:0000:0000:0001`.
fn in_groups(bytes: &[u8]) -> String {
    let group = |pair: &[u8; 2]| format!("{:04x}", u16::from_be_bytes(*pair));
    bytes.as_chunks().0.iter().map(group).collect::<Vec<_>>().join(":")
}
