//! Opening devices, and the checks of options.

use softrdma::ErrorKind::{InvalidInput, LimitExceeded, NoDevice, Unsupported};
use softrdma::*;

use crate::support::*;

#[test]
fn bad_device_options_are_named() {
    assert_fails(built_in().set("dorp", 0.1).open(), InvalidInput, "no option \"dorp\"");
    assert_fails(built_in().set("drop", 2).open(), InvalidInput, "--drop");
    assert_fails(DeviceOptions::new().name("\x1bnone").open(), NoDevice, "device \"\\u{1b}none\"");
    assert_fails(built_in().name("none0").open(), Unsupported, "\"address\" is for soft0");
    assert_eq!(Device::names()[0], "soft0");
}

#[test]
fn queue_options_above_a_limit_name_it() {
    let device = built_in().profile(Profile::Minimal).open().unwrap();
    let open = |options| Channel::reliable(&device, &options);
    assert_fails(open(small().sges(3)), LimitExceeded, "sges is 3, above the limit of 2");
    assert_fails(open(small().send_depth(17)), LimitExceeded, "send_depth is 17");
    assert_fails(open(small().descriptors(0)), InvalidInput, "descriptors must be at least 1");
    assert_eq!(open(QueueOptions::new()).unwrap().usage().receives_posted, 16);
}

#[test]
fn devices_with_different_options_work_together_in_one_process() {
    let faulty = built_in().address([127, 0, 0, 2]).set("drop", "2%").set("reorder", 0.05);
    let minimal = built_in().address([127, 0, 0, 3]).profile(Profile::Minimal);
    let world = World { near: faulty.open().unwrap(), far: minimal.open().unwrap() };
    assert_ne!(world.near.limits(), world.far.limits());
    let (near, far) = world.channels(&small());
    assert_eq!(far.wait_connected(None).unwrap().address.ip(), world.near.addresses()[0]);
    let bytes = pattern(1 << 20);
    let source =
        world.near.expose(world.near.allocate_from(&bytes).unwrap(), Access::READ).unwrap();
    let list: BufferList = (0..8).map(|_| world.far.allocate(1 << 17).unwrap()).collect();
    assert!(joined(&run(&far, Work::read(list, source.remote())).unwrap()) == bytes);
    drop(near);
}

#[test]
fn handles_can_be_shared_between_threads() {
    fn shared<T: Send + Sync + Unpin>() {}
    shared::<(Device, Buffer, Region, Listener, ConnectRequest, Destination, Notifier)>();
    shared::<(Channel, QueuePair, Permit<'_>, Transfer, Work, Error, Returned<Work>)>();
}

#[test]
fn no_two_devices_are_listed_by_one_name_as_configured() {
    let names = Device::names();
    assert_eq!(names.iter().filter(|name| *name == "soft0").count(), 1, "{names:?}");
}
