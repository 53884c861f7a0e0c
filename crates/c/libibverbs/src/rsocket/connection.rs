//! A stream on its queue pair.

use std::ops::Range;
use std::sync::Arc;

use softrdma_device::cm::{Id, Parameters};
use softrdma_device::{CompletionChannel, Device, Observer};
use softrdma_rsocket::{Buffer, Greeting, Layout, Sizes, Stream, Write};
use softrdma_transport::{
    Access, Arm, Capacities, Completion, CqId, Data, DomainId, Operation, QpChanges, QpKind,
    QpSetup, QpState, RNR_RETRY_FOREVER, ReceiveRequest, ReceiveTarget, Recipient, Region,
    SendFlags, SendRequest, Sge, Status, WorkId,
};
use softrdma_wire::{Key, Qpn, RemoteAddress, Trailer};

use super::memory::Memory;
use crate::entry::{Errno, Result};
use crate::memory_calls;
use crate::rdmacm::ACK_DELAY;

const SEND: WorkId = WorkId(0);
const RECEIVE: WorkId = WorkId(1);
const COMPLETIONS_PER_POLL: usize = 64;
const RETRIES: u8 = 7;

/// What has been made on the device so far.
struct Objects {
    device: Device,
    domain: DomainId,
    cq: Option<CqId>,
    qpn: Option<Qpn>,
    keys: Vec<Key>,
    /// Last, so that it outlives its region.
    memory: Option<Memory>,
}

/// A queue pair that waits for the peer's greeting.
pub struct Endpoint {
    objects: Objects,
    layout: Layout,
    cq: CqId,
    qpn: Qpn,
    region: RemoteAddress,
}

/// A buffer of the program's. Only one that the peer may write has a key, and an index in its table.
struct Mapped {
    range: Range<u64>,
    shared: Option<(Key, u32)>,
}

pub struct Connection {
    endpoint: Endpoint,
    pub stream: Stream,
    mapped: Vec<Mapped>,
    completions: Vec<Completion>,
    /// The queue pair has failed, or the peer has broken the protocol.
    pub is_broken: bool,
}

impl Objects {
    /// # Safety
    /// The memory stays until the region is deregistered, or its going is told to the device.
    unsafe fn register(&mut self, address: u64, length: u64) -> Result<Key> {
        let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE;
        let region = Region { domain: self.domain, address, length, iova: address, access };
        // SAFETY: the memory outlasts the region, or the device is told when it goes.
        let key = unsafe { self.device.register(region, memory_calls::watch(&region)) }?;
        self.keys.push(key);
        Ok(key)
    }

    fn deregister(&mut self, key: Key) {
        self.keys.retain(|kept| *kept != key);
        self.device.exempt_from_rules(|| _ = self.device.deregister(key));
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        let device = &self.device;
        device.exempt_from_rules(|| {
            _ = self.qpn.map(|qpn| device.destroy_qp(qpn));
            _ = self.cq.map(|cq| device.destroy_cq(cq));
            if self.keys.iter().any(|key| device.deregister(*key).is_err()) {
                std::mem::forget(self.memory.take());
            }
            _ = device.destroy_domain(self.domain);
        });
    }
}

impl Endpoint {
    pub fn new(
        id: &Id,
        sizes: Sizes,
        channel: &Arc<CompletionChannel>,
        observer: Observer,
    ) -> Result<Self> {
        let device = id.device();
        let layout = Layout::new(sizes, device.limits().max_requests);
        let Sizes { send_queue, receive_queue, .. } = layout.sizes;
        let domain = device.create_domain()?;
        let mut objects = Objects {
            device: device.clone(),
            domain,
            cq: None,
            qpn: None,
            keys: Vec::new(),
            memory: None,
        };
        let address = objects.memory.insert(Memory::new(layout.length())?).address();
        // SAFETY: the objects keep the memory for as long as its region.
        let key = unsafe { objects.register(address, layout.length().into()) }?;
        let cq = device.create_cq(
            send_queue + receive_queue,
            observer.clone(),
            Some(Arc::clone(channel)),
        )?;
        objects.cq = Some(cq);
        let setup = QpSetup {
            kind: QpKind::Rc,
            domain,
            send_cq: Some(cq),
            receive_cq: Some(cq),
            shared_queue: None,
            capacities: Capacities {
                send_requests: send_queue,
                receive_requests: receive_queue,
                ..Capacities::default()
            },
            signal_all: true,
        };
        let qpn = *objects.qpn.insert(device.create_qp(&setup, observer)?.0);
        device.modify_qp(qpn, &id.qp_changes(QpState::Init)?)?;
        let endpoint = Self { objects, layout, cq, qpn, region: RemoteAddress { address, key } };
        endpoint.post_receives(receive_queue).map(|()| endpoint)
    }

    pub fn sizes(&self) -> Sizes {
        self.layout.sizes
    }

    pub fn parameters(&self) -> Parameters {
        Parameters {
            data: self.layout.greeting(self.region).to_bytes(),
            qpn: self.qpn,
            flow_control: true,
            retry_count: RETRIES,
            rnr_retry_count: RNR_RETRY_FOREVER,
            ack_delay: ACK_DELAY,
            ..Parameters::default()
        }
    }

    pub fn connect(self, id: &Id, peer: Greeting) -> Result<Connection> {
        for state in [QpState::Init, QpState::ReadyToReceive, QpState::ReadyToSend] {
            self.objects.device.modify_qp(self.qpn, &id.qp_changes(state)?)?;
        }
        let stream = Stream::new(self.layout.clone(), self.region, peer);
        Ok(Connection {
            endpoint: self,
            stream,
            mapped: Vec::new(),
            completions: Vec::new(),
            is_broken: false,
        })
    }

    fn memory(&self) -> &Memory {
        self.objects.memory.as_ref().expect("an endpoint is made with its memory")
    }

    fn post_receives(&self, count: u32) -> Result<()> {
        Ok(self.objects.device.post_receives(ReceiveTarget::Qp(self.qpn), |batch| {
            (0..count).try_for_each(|_| batch.post(&ReceiveRequest { id: RECEIVE, list: &[] }))
        })?)
    }
}

impl Connection {
    /// Takes the completions, and sends what they call for. Says whether there were any.
    pub fn progress(&mut self) -> bool {
        let (device, cq) = (&self.endpoint.objects.device, self.endpoint.cq);
        let (mut any, mut receives) = (false, 0);
        device.offer_core(cq);
        loop {
            self.completions.clear();
            self.is_broken |=
                device.poll_cq(cq, COMPLETIONS_PER_POLL, |it| self.completions.push(*it)).is_err();
            for completion in &self.completions {
                let read = |offset, into: &mut [u8]| self.endpoint.memory().read(offset, into);
                match (completion.status, completion.id, completion.trailer) {
                    _ if self.is_broken => {}
                    (Status::Success, SEND, _) => self.stream.handle_sent(),
                    (Status::Success, _, Trailer::Immediate(immediate)) => {
                        receives += 1;
                        let outcome =
                            self.stream.handle_message(immediate, completion.length, read);
                        self.is_broken = outcome
                            .inspect_err(|violation| tracing::debug!("{violation}"))
                            .is_err();
                    }
                    _ => self.is_broken = true,
                }
            }
            any |= !self.completions.is_empty();
            if self.completions.len() < COMPLETIONS_PER_POLL {
                break;
            }
        }
        if receives > 0 && !self.is_broken {
            self.is_broken = self.endpoint.post_receives(receives).is_err();
        }
        self.send_controls();
        any
    }

    pub fn send_controls(&mut self) {
        while !self.is_broken
            && let Some((write, bytes)) = self.stream.poll_control()
        {
            self.endpoint.memory().write(write.from.start, &bytes);
            self.post(&write);
        }
    }

    pub fn post(&mut self, Write { from, to, immediate }: &Write) {
        let Endpoint { objects, qpn, region, .. } = &self.endpoint;
        let list = [Sge {
            address: region.advance(from.start).address,
            length: from.len() as u32,
            key: region.key,
        }];
        let request = SendRequest {
            id: SEND,
            operation: Operation::Write { to: *to, immediate: *immediate },
            data: Data::List(&list),
            flags: SendFlags::empty(),
            recipient: Recipient::Peer,
        };
        self.is_broken |= objects.device.post_sends(*qpn, |batch| batch.post(&request)).is_err();
    }

    pub fn at(&self, range: &Range<u32>) -> *mut u8 {
        self.endpoint.memory().at(range)
    }

    /// Asks for an event on the channel at the next completion.
    pub fn arm(&mut self) {
        self.is_broken |= self.endpoint.objects.device.arm_cq(self.endpoint.cq, Arm::Any).is_err();
    }

    /// Stops the queue pair, and keeps what has come already.
    pub fn stop(&mut self) {
        let stop = QpChanges { state: Some(QpState::Error), ..QpChanges::default() };
        let _ = self.endpoint.objects.device.modify_qp(self.endpoint.qpn, &stop);
        self.progress();
        self.is_broken = true;
    }

    pub fn is_drained(&self) -> bool {
        self.is_broken || self.stream.is_drained()
    }

    /// With an `offset`, the peer may write the buffer from that on.
    ///
    /// # Safety
    /// The peer may then change the memory until it is unmapped.
    pub unsafe fn map(&mut self, range: Range<u64>, offset: Option<u64>) -> Result<()> {
        let mut shared = None;
        if let Some(offset) = offset {
            let (objects, length) =
                (&mut self.endpoint.objects, u32::try_from(range.end - range.start)?);
            // SAFETY: the program lends the range to the peer until it unmaps it.
            let key = unsafe { objects.register(range.start, length.into()) }?;
            let Some(index) = self
                .stream
                .map(offset, Buffer { start: RemoteAddress { address: range.start, key }, length })
            else {
                objects.deregister(key);
                return Err(
                    Errno::NO_MEMORY.because("the peer's RDMA_IOMAPSIZE allows no more mappings")
                );
            };
            shared = Some((key, index));
        }
        self.mapped.push(Mapped { range, shared });
        self.send_controls();
        Ok(())
    }

    pub fn unmap(&mut self, range: &Range<u64>) -> Result<()> {
        let place = self.mapped.iter().position(|mapped| mapped.range == *range);
        let place = place.ok_or_else(|| Errno::INVALID.because("that buffer is not mapped"))?;
        if let Some((key, index)) = self.mapped.swap_remove(place).shared {
            self.endpoint.objects.deregister(key);
            self.stream.unmap(index);
            self.send_controls();
        }
        Ok(())
    }

    /// The program may free its buffers once it has closed the socket.
    pub fn unmap_all(&mut self) {
        self.mapped
            .drain(..)
            .filter_map(|it| it.shared)
            .for_each(|(key, _)| self.endpoint.objects.deregister(key));
    }
}
