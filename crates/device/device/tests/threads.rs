//! The device's own threads, when one of them is stuck or panics.

use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use softrdma_device::control::{Remote, Reply, Request};
use softrdma_device::{
    Agent, Capacities, Config, Device, Event, EventQueue, Observer, QpKind, QpSetup,
};
use softrdma_os::{PrivateFd, sleep_on};
use softrdma_transport::DeviceEvent;
use softrdma_wire::Qpn;

const TIMEOUT: Duration = Duration::from_secs(60);

/// Does its deed on its first run.
struct Once<F>(AtomicBool, F);

impl<F: Fn() + Send + Sync> Agent for Once<F> {
    fn descriptor(&self) -> Option<Arc<PrivateFd>> {
        None
    }

    fn run(&self, _: Instant) -> Option<Instant> {
        (!self.0.swap(true, Ordering::Relaxed)).then(&self.1).and(None)
    }

    fn disconnect(&self, _: Qpn) -> bool {
        false
    }

    fn device_failed(&self) {}
}

fn open() -> Device {
    Device::open(&Config { address: Some(Ipv4Addr::LOCALHOST.into()), ..Config::default() })
        .unwrap()
}

fn attach(device: &Device, deed: impl Fn() + Send + Sync + 'static) -> Arc<dyn Agent> {
    let agent: Arc<dyn Agent> = Arc::new(Once(AtomicBool::new(false), deed));
    device
        .introduce(Arc::downgrade(&agent))
        .and_then(|()| device.run_agent())
        .map(|()| agent)
        .unwrap()
}

#[test]
fn a_panic_raises_the_fatal_event() {
    let (device, events) = (open(), Arc::new(EventQueue::new().unwrap()));
    device.observe(&events).unwrap();
    let _agent = attach(&device, || panic!("the test has asked for this"));
    assert!(sleep_on([events.as_fd()], Some(TIMEOUT)));
    assert_eq!(events.try_take().unwrap().event, Event::Device(DeviceEvent::Fatal));
    assert!(device.has_failed());
}

#[test]
fn a_panic_under_a_shards_lock_raises_it_too_and_lets_the_program_clean_up() {
    let (device, events) = (open(), Arc::new(EventQueue::new().unwrap()));
    device.observe(&events).unwrap();
    let observer = |cookie| Observer { events: Arc::clone(&events), cookie };
    let cq = Some(device.create_cq(1, observer(0), None).unwrap());
    let setup = QpSetup {
        kind: QpKind::Rc,
        domain: device.create_domain().unwrap(),
        send_cq: cq,
        receive_cq: cq,
        shared_queue: None,
        capacities: Capacities::default(),
        signal_all: false,
    };
    let ((qpn, _), theirs) = (device.create_qp(&setup, observer(1)).unwrap(), device.clone());
    let _agent = attach(&device, move || {
        _ = theirs.post_sends(qpn, |_| panic!("the test has asked for this"))
    });
    assert!(sleep_on([events.as_fd()], Some(TIMEOUT)));
    assert_eq!(events.try_take().unwrap().event, Event::Device(DeviceEvent::Fatal));
    device.destroy_qp(qpn).unwrap();
}

#[test]
fn stuck_connection_management_leaves_the_engine_and_its_thread_free() {
    let (device, gate) = (open(), Arc::new(Barrier::new(2)));
    let theirs = Arc::clone(&gate);
    let _agent = attach(&device, move || (0..2).for_each(|_| _ = theirs.wait()));
    gate.wait();
    let remote = Remote::connect(device.slot()).unwrap().unwrap();
    let reply = remote.ask(&Request::Statistics, TIMEOUT);
    gate.wait();
    assert!(matches!(reply, Ok(Reply::Statistics(_))));
}
