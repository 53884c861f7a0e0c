//! The initiator, against our own target and against one that follows a script.

mod durability;
mod memory;
mod recovery;
mod script;
mod served;
mod unasked;

use std::time::Duration;

use rand::RngCore;
use softrdma::{Device, DeviceOptions, Link, Profile};

const TARGET: &str = "iqn.2000-01.com.example:disk";
/// It is there to catch hangs, and measures nothing.
const TIMEOUT: Duration = Duration::from_secs(90);

fn device(profile: Option<Profile>, link: Link) -> Device {
    let options = DeviceOptions::new().address([127, 0, 0, 1]).link(link);
    profile.into_iter().fold(options, DeviceOptions::profile).open().unwrap()
}

fn random_bytes(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    rand::rng().fill_bytes(&mut bytes);
    bytes
}
