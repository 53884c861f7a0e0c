//! What messages and buffers cost. This is a program of its own, since it counts for the process.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use softrdma::*;

const WRITER_PORT: &str = "WRITER_PORT";
const TIMEOUT: Duration = Duration::from_secs(30);

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the layout is passed on as it came.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the block came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn messages_take_no_heap_and_small_buffers_share_their_mappings() -> Result<()> {
    const ROUNDS: u64 = 2000;
    if let Ok(port) = env::var(WRITER_PORT) {
        return be_the_target(port.parse().unwrap());
    }
    let device = open()?;
    let (near, far) = connect(&device, &device)?;

    let command = || -> Result<()> {
        let region = near.expose(device.allocate(512)?, Access::WRITE)?;
        near.send(
            [device.allocate_from(&region.remote().to_bytes())?, device.allocate(48)?],
            None,
        )?;
        let request = far.receive(None)?.data;
        let remote = RemoteBuffer::from_bytes(&request).unwrap();
        let write = far.submit(Work::write(device.allocate(512)?, remote).more(), None)?;
        far.send(request, None)?;
        near.receive(None)?;
        write.finish(None).and(region.revoke()).map(drop)
    };
    (0..ROUNDS).try_for_each(|_| command())?;
    let before = ALLOCATIONS.get();
    (0..ROUNDS).try_for_each(|_| command())?;
    // A queue may still grow, when timing first lets it get longer.
    let allocations = ALLOCATIONS.get() - before;
    assert!(before > 0 && allocations < ROUNDS / 100, "{allocations} in {ROUNDS} commands");

    let mappings =
        || fs::read_to_string("/proc/self/maps").unwrap().matches("softrdma-buffers").count();
    let before = mappings();
    let buffers = (0..100_000).map(|_| device.allocate(100)).collect::<Result<Vec<_>>>()?;
    assert!((1..=10).contains(&(mappings() - before)));
    drop((buffers, near, far, device));
    assert_eq!(mappings(), 0);
    a_writer_on_this_host_maps_the_target(mappings)
}

/// The target is this program again, since a process needs no view of its own buffers.
fn a_writer_on_this_host_maps_the_target(mappings: impl Fn() -> usize) -> Result<()> {
    let device = open()?;
    let channel = Channel::reliable(&device, &QueueOptions::new())?;
    let listener = Listener::bind(&device, ([127, 0, 0, 1], 0))?;
    let port = listener.address().port().unwrap().to_string();
    let mut target = Command::new(env::current_exe().unwrap());
    target.env(WRITER_PORT, port);
    let target = thread::spawn(move || target.output().unwrap());
    channel.accept(listener.request(TIMEOUT)?, &ConnectOptions::new(), TIMEOUT)?;
    let remote = RemoteBuffer::from_bytes(&channel.receive(TIMEOUT)?.data).unwrap();
    let (mut list, before) = (BufferList::from(device.allocate_from(b"hello")?), mappings());
    // The first request always takes the ring.
    for _ in 0..3 {
        list = channel.submit(Work::write(list, remote), TIMEOUT)?.finish(TIMEOUT)?;
    }
    assert_eq!(mappings(), before + 1);
    channel.send(list, TIMEOUT)?;
    let output = target.join().unwrap();
    assert!(output.status.success(), "{output:?}");
    Ok(())
}

fn be_the_target(port: u16) -> Result<()> {
    let device = open()?;
    let channel = Channel::reliable(&device, &QueueOptions::new())?;
    channel.connect(([127, 0, 0, 1], port), &ConnectOptions::new(), TIMEOUT)?;
    let region = device.expose(device.allocate(5)?, Access::WRITE)?;
    channel.send(device.allocate_from(&region.remote().to_bytes())?, TIMEOUT)?;
    channel.receive(TIMEOUT)?;
    assert_eq!(&region.revoke()?[..], b"hello");
    Ok(())
}

fn open() -> Result<Device> {
    DeviceOptions::new().name("soft0").address([127, 0, 0, 1]).link(Link::Auto).open()
}

fn connect(client: &Device, server: &Device) -> Result<(Channel, Channel)> {
    let (options, terms) = (QueueOptions::new(), ConnectOptions::new());
    let (near, far) = (Channel::reliable(client, &options)?, Channel::reliable(server, &options)?);
    let listener = Listener::bind(server, ([127, 0, 0, 1], 0))?;
    near.start_connect(listener.address(), &terms)?;
    far.start_accept(listener.request(None)?, &terms)?;
    near.wait_connected(None)?;
    Ok((near, far))
}
