//! What the view holds, in the formats that Linux uses.

use std::collections::BTreeMap;
use std::path::PathBuf;

use softrdma_device::control::PORT_COUNTERS;
use softrdma_device::{Fabric, GidKind};

use crate::devices::Shown;

/// With a number. Programs check that it is a character device that they may read and write, and no more.
pub const DEVICE_NODE: &str = "/dev/infiniband/uverbs";
pub const DEVICE_STAND_IN: &str = "/dev/null";

#[derive(Hash)]
pub enum Entry {
    Line(String),
    Directory,
    Link(&'static str),
}

/// By path, without the leading slash. Directories above an entry are implied.
pub type Contents = BTreeMap<PathBuf, Entry>;

/// Whether a file of this name changes while a program is in its directory.
#[inline]
pub fn is_live(name: &[u8]) -> bool {
    let is_counter =
        |path: &str| path.as_bytes().strip_suffix(name).is_some_and(|it| it.ends_with(b"/"));
    matches!(name, b"state" | b"phys_state")
        || PORT_COUNTERS.iter().any(|(path, _)| is_counter(path))
}

pub fn describe(devices: &[Shown]) -> Contents {
    let mut writer = Writer(Contents::new());
    writer.lines("sys/class/infiniband_verbs", &[("abi_version", "6")]);
    for shown in devices {
        let directory = format!("sys/class/infiniband/{}", shown.name);
        writer.device(&directory, shown);
        writer.port(&format!("{directory}/ports/1"), shown);
    }
    writer.0
}

struct Writer(Contents);

impl Writer {
    fn lines(&mut self, directory: &str, lines: &[(&str, &str)]) {
        for (name, line) in lines {
            self.0.insert(format!("{directory}/{name}").into(), Entry::Line((*line).into()));
        }
    }

    fn directory(&mut self, path: String) {
        self.0.insert(path.into(), Entry::Directory);
    }

    fn device(&mut self, directory: &str, Shown { index, name, port, .. }: &Shown) {
        let (guid, interface) = (in_groups(&port.guid()), &port.main().interface_name);
        let node = std::fs::read_to_string(format!("/sys/class/net/{interface}/device/numa_node"));
        self.lines(
            directory,
            &[("node_guid", &guid), ("sys_image_guid", &guid), ("parent", interface)],
        );
        self.lines(directory, &[("device/numa_node", node.as_deref().map_or("-1", str::trim))]);
        self.lines(directory, DEVICE);
        self.lines(
            &format!("{directory}/device/net/{interface}"),
            &[("dev_id", "0x0"), ("dev_port", "0")],
        );
        self.directory(format!("{directory}/device/infiniband/{name}"));
        self.directory(format!("{directory}/device/infiniband_verbs/uverbs{index}"));
        self.directory(format!("sys/class/net/{interface}/device/infiniband/{name}"));
        self.lines(
            &format!("sys/class/infiniband_verbs/uverbs{index}"),
            &[("ibdev", name), ("abi_version", "1")],
        );
        self.0.insert(format!("{}{index}", &DEVICE_NODE[1..]).into(), Entry::Link(DEVICE_STAND_IN));
    }

    fn port(&mut self, directory: &str, shown: &Shown) {
        let port = &shown.port;
        let [state, physical] = shown.states().map(|(number, name)| format!("{number}: {name}"));
        let [lid, manager] = [port.lid(), port.subnet_manager_lid()].map(|lid| format!("{lid:#x}"));
        self.lines(
            directory,
            &[("state", &state), ("phys_state", &physical), ("lid", &lid), ("sm_lid", &manager)],
        );
        self.lines(directory, PORT);
        self.lines(
            directory,
            if port.fabric == Fabric::InfiniBand { INFINIBAND } else { ETHERNET },
        );
        // Each is brought up to date when it is opened.
        self.lines(directory, &PORT_COUNTERS.map(|(path, _)| (path, "0")));
        for index in 0..port.gid_table_length() {
            let (entry, index) = (port.gid_entry(index), index.to_string());
            let mut add =
                |table, line: &str| self.lines(&format!("{directory}/{table}"), &[(&index, line)]);
            add("gids", &in_groups(&entry.map(|it| it.gid).unwrap_or_default().0));
            let Some(entry) = entry else { continue };
            add(
                "gid_attrs/types",
                if entry.kind == GidKind::RoceV2 { "RoCE v2" } else { "IB/RoCE v1" },
            );
            if entry.kind != GidKind::InfiniBand {
                add("gid_attrs/ndevs", &entry.address.interface_name);
            }
        }
    }
}

const DEVICE: &[(&str, &str)] = &[
    ("node_type", "1: CA"),
    ("node_desc", "softrdma"),
    ("hca_type", "softrdma"),
    ("board_id", "softrdma"),
    ("hw_rev", "0"),
    ("fw_ver", env!("CARGO_PKG_VERSION")),
];

const PORT: &[(&str, &str)] = &[
    ("rate", "100 Gb/sec (4X EDR)"),
    ("lid_mask_count", "0"),
    ("sm_sl", "0"),
    ("pkeys/0", "0xffff"),
];
const ETHERNET: &[(&str, &str)] = &[("link_layer", "Ethernet"), ("cap_mask", "0x04010000")];
const INFINIBAND: &[(&str, &str)] = &[("link_layer", "InfiniBand"), ("cap_mask", "0x00010000")];

/// Like `fe80:0000:0000:0001`.
fn in_groups(bytes: &[u8]) -> String {
    let group = |pair: &[u8; 2]| format!("{:04x}", u16::from_be_bytes(*pair));
    bytes.as_chunks().0.iter().map(group).collect::<Vec<_>>().join(":")
}
