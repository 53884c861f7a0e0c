//! A queue pair of the built-in device.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use softrdma_device::cm::Parameters;
use softrdma_device::wire::{Psn, QKey, Qpn};
use softrdma_device::{
    Access, Arm, Capacities, Completed, Completion, CompletionChannel, CqId, Data, Device,
    QpChanges, QpKind, QpSetup, QpState, ReceiveRequest, ReceiveTarget, Recipient, SendRequest,
    Sge, WorkId,
};

use super::connection::Connection;
use super::{BuiltIn, Driver};
use crate::backend::{
    ConnectionEvent, Details, Done, Incoming, Objects, POLL_BATCH, Path, Queues, Quick, Request,
    Shape,
};
use crate::{Address, Error, Result, Status};

pub struct BuiltInQueues {
    adapter: Arc<BuiltIn>,
    /// The adapter's, one load nearer.
    device: Device,
    cq: CqId,
    qpn: Qpn,
    is_destroyed: bool,
    datagram_key: QKey,
    notifications: Arc<CompletionChannel>,
    connection: Connection,
}

impl BuiltInQueues {
    pub(super) fn new(adapter: Arc<BuiltIn>, shape: &Shape) -> Result<Self> {
        static COOKIES: AtomicU64 = AtomicU64::new(0);
        let observer = || adapter.observer(COOKIES.fetch_add(1, Ordering::Relaxed));
        let device = &adapter.device;
        let notifications = CompletionChannel::new();
        let notifications = notifications.map_err(Error::failed_to("make an event descriptor"))?;
        let connection = Connection::new()?;
        let entries = (shape.send_depth + shape.receive_depth) as u32;
        let cq = device.create_cq(entries, observer(), Some(Arc::clone(&notifications)));
        let cq = cq.map_err(Error::of_device)?;
        let (qpn, _) = (device.create_qp(&setup(&adapter, cq, shape), observer()))
            .inspect_err(|_| _ = device.destroy_cq(cq))
            .map_err(Error::of_device)?;
        let datagram_key = shape.datagram_key;
        let pair = Self {
            device: device.clone(),
            adapter,
            cq,
            qpn,
            is_destroyed: false,
            datagram_key,
            notifications,
            connection,
        };
        pair.start(shape.local.is_some())?;
        Ok(pair)
    }

    fn start(&self, is_datagram: bool) -> Result<()> {
        let to = |state| QpChanges { state: Some(state), ..QpChanges::default() };
        let init = QpChanges { partition_index: Some(0), port: Some(1), ..to(QpState::Init) };
        if !is_datagram {
            return self.modify(&QpChanges { access: Some(Access::empty()), ..init });
        }
        self.modify(&QpChanges { qkey: Some(self.datagram_key), ..init })?;
        self.modify(&to(QpState::ReadyToReceive))?;
        self.modify(&QpChanges { send_psn: Some(Psn::default()), ..to(QpState::ReadyToSend) })
    }

    fn modify(&self, changes: &QpChanges) -> Result<()> {
        self.device.modify_qp(self.qpn, changes).map_err(Error::of_device)
    }
}

fn setup(adapter: &BuiltIn, cq: CqId, shape: &Shape) -> QpSetup {
    QpSetup {
        kind: if shape.local.is_some() { QpKind::Ud } else { QpKind::Rc },
        domain: adapter.domain,
        send_cq: Some(cq),
        receive_cq: Some(cq),
        shared_queue: None,
        capacities: Capacities {
            send_requests: shape.send_depth as u32,
            receive_requests: shape.receive_depth as u32,
            send_sges: shape.sges as u32,
            receive_sges: shape.receive_sges() as u32,
            inline_bytes: 0,
        },
        signal_all: false,
    }
}

#[cold]
fn boxed(error: softrdma_device::Error) -> Box<Error> {
    Box::new(Error::of_device(error))
}

#[inline(always)]
fn done(completion: &Completion) -> Done {
    let outcome = Status::check(completion.status as u32).map(|()| details(completion));
    Done { id: completion.id.0, outcome }
}

#[inline(always)]
fn details(completion: &Completion) -> Details {
    Details {
        length: completion.length,
        trailer: completion.trailer,
        is_write: completion.operation == Completed::ReceiveWrite,
        source: completion.datagram_source.unwrap_or_default(),
    }
}

impl Queues for BuiltInQueues {
    fn number(&self) -> Qpn {
        self.qpn
    }

    fn repeats_bindings(&self) -> bool {
        false
    }

    fn driver(&self) -> Option<Driver> {
        let channel = Arc::clone(&self.notifications);
        Some(Driver { device: self.device.clone(), cq: self.cq, channel })
    }

    fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.notifications.events.as_fd(), self.connection.descriptor()]
    }

    unsafe fn post_sends(&mut self, requests: &[Request], sges: &[Sge]) -> Quick {
        let qkey = self.datagram_key;
        let posted = self.device.post_sends(
            self.qpn,
            #[inline(always)]
            |batch| {
                for request in requests {
                    let recipient = match request.objects {
                        Objects::Datagram(Path::Route(route), qpn) => {
                            Recipient::Datagram { route, qpn, qkey }
                        }
                        _ => Recipient::Peer,
                    };
                    batch.post(&SendRequest {
                        id: WorkId(request.id),
                        operation: request.operation,
                        data: Data::List(&sges[request.sges.clone()]),
                        flags: request.flags,
                        recipient,
                    })?;
                }
                Ok(())
            },
        );
        posted.map_err(boxed)
    }

    unsafe fn post_receive(&mut self, id: u64, list: &[Sge]) -> Quick {
        let (target, request) =
            (ReceiveTarget::Qp(self.qpn), ReceiveRequest { id: WorkId(id), list });
        let posted = self.device.post_receives(
            target,
            #[inline(always)]
            |batch| batch.post(&request),
        );
        posted.map_err(boxed)
    }

    fn poll(&mut self, into: &mut Vec<Done>) -> Quick<bool> {
        let has_events = self.connection.has_events();
        self.device.poll_cq(self.cq, POLL_BATCH, |it| into.push(done(it))).map_err(boxed)?;
        Ok(has_events)
    }

    fn rearm(&mut self) -> Result<()> {
        // Looking first saves a system call.
        let events = &self.notifications.events;
        while !events.is_empty() && events.try_take().is_some() {}
        self.device.arm_cq(self.cq, Arm::Any).map_err(Error::of_device)
    }

    fn connect(
        &mut self,
        source: Option<SocketAddr>,
        address: Address,
        parameters: Parameters,
    ) -> Result<()> {
        let parameters = Parameters { qpn: self.qpn, ..parameters };
        self.connection.connect(&self.adapter.manager()?, source, address, parameters)
    }

    fn accept(&mut self, request: Box<dyn Incoming>, parameters: Parameters) -> Result<()> {
        let parameters = Parameters { qpn: self.qpn, ..parameters };
        self.connection.accept(&self.device, request, parameters)
    }

    fn notice_data(&mut self) {
        self.connection.notice_data();
    }

    fn next_event(&mut self) -> Result<Option<ConnectionEvent>> {
        self.connection.next_event(&self.device)
    }

    fn join(&mut self, group: IpAddr) -> Result<()> {
        self.device.attach_multicast(self.qpn, group.into()).map_err(Error::of_device)
    }

    fn leave(&mut self, group: IpAddr) -> Result<()> {
        self.device.detach_multicast(self.qpn, group.into()).map_err(Error::of_device)
    }

    fn stop(&mut self) {
        // Any state can go to this one, so only a forked child fails, and it has nothing to stop.
        let _ = self.modify(&QpChanges { state: Some(QpState::Error), ..QpChanges::default() });
        self.connection.end();
    }

    fn destroy(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_destroyed, true) {
            return Ok(());
        }
        self.device.destroy_qp(self.qpn).map_err(Error::of_device)
    }
}

impl Drop for BuiltInQueues {
    fn drop(&mut self) {
        let _ = self.destroy();
        let _ = self.device.destroy_cq(self.cq);
    }
}
