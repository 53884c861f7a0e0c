use super::*;

fn host(addresses: &str) -> Vec<HostAddress> {
    let address = |ip: &str| HostAddress {
        ip: ip.parse().unwrap(),
        prefix_length: 24,
        interface_index: 1,
        interface_name: "eth0".into(),
        mtu: 1500,
        mac: [2, 0, 0, 0, 0, 7],
    };
    addresses.split(' ').map(address).collect()
}

fn port(fabric: Fabric, addresses: &str) -> Port {
    Port::new(fabric, host(addresses), host(addresses))
}

fn table(port: &Port) -> String {
    let show = |index| port.gid_entry(index).map_or("-".into(), |it| it.gid.to_string());
    (0..port.table.len()).map(show).collect::<Vec<_>>().join(" ")
}

fn to(destination: &str) -> Route {
    Route::new(Gid::default(), destination.parse::<IpAddr>().unwrap().into())
}

#[test]
fn entries_never_move_and_a_place_is_reused_only_for_a_like_address() {
    let mut port = port(Fabric::Native, "10.0.0.1 fd00::1 127.0.0.1");
    let lid = port.lid();
    for (addresses, main, others, later) in [
        ("10.0.0.2 10.0.0.1 fd00::1 127.0.0.1", "10.0.0.1", "fd00::1 127.0.0.1", "10.0.0.2"),
        ("10.0.0.2 127.0.0.1 fe80::1", "-", "- 127.0.0.1", "10.0.0.2 fe80::1"),
        ("fd00::1 10.0.0.3 10.0.0.2 127.0.0.1", "10.0.0.3", "fd00::1 127.0.0.1", "10.0.0.2 -"),
    ] {
        port = port.with_addresses(host(addresses), host(addresses));
        let expected = [main, main, main, main, others, main, later].join(" ");
        assert_eq!((table(&port), port.lid()), (expected, lid));
    }
}

#[test]
fn a_lid_names_a_host_of_the_same_subnet() {
    let (near, far) = (port(Fabric::Native, "10.1.130.1"), port(Fabric::Native, "10.1.130.9"));
    assert_eq!(near.route_to_lid(far.lid()).unwrap().destination, to("10.1.130.9").destination);
    for lid in [0, far.lid() + 256, 0xc000] {
        assert!(near.route_to_lid(lid).is_err(), "{lid}");
    }
}

#[test]
fn nvidias_first_entries_reach_only_this_host() {
    let port = port(Fabric::NvidiaRoce, "10.0.0.1");
    assert_eq!(table(&port), "fe80::ff:fe00:7 fe80::ff:fe00:7 10.0.0.1 10.0.0.1");
    let reaches = |destination| {
        [0, 1, 2, 3].map(|index| port.route_from_index(index, to(destination)).is_ok())
    };
    assert_eq!(reaches("10.0.0.2"), [false, false, false, true]);
    assert_eq!(reaches("fe80::ff:fe00:7")[..2], [true, true]);
    assert_eq!((port.lid(), port.route_to_lid(0).is_ok()), (0, false));
}
