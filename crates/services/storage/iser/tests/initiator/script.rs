//! A target that a test steers PDU by PDU. It sends with RNR retry 0, so a message that meets no
//! receive ends its connection.

use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use softrdma::{
    Channel, ConnectOptions, Device, Link, Listener, Profile, QueueOptions, RemoteBuffer, Work,
};
use softrdma_iscsi::iser::{self, PrivateData, SteeringTag};
use softrdma_iscsi::negotiation::{Negotiation, Preferences, Role};
use softrdma_iscsi::pdu::{
    Command, CommandResponse, LoginResponse, LogoutResponse, NopIn, Numbering, Request, Response,
    Stage,
};
use softrdma_iscsi::text::Keys;
use softrdma_iscsi::{CmdSn, StatSn, TaskTag};
use softrdma_iser::{Disk, Initiator};
use softrdma_scsi::{Cdb, Nexus, Outcome, Target, Transfer};

use crate::memory::Memory;
use crate::{TARGET, TIMEOUT, device};

pub const SIZE: usize = 4 << 20;
/// The least that a target may declare.
const UNEXPECTED_PDUS: u32 = 2;

pub struct Portal {
    pub memory: Memory,
    pub initiator: Initiator,
    device: Device,
    listener: Listener,
}

/// A PDU from the initiator.
pub struct Pdu {
    pub header: iser::Header,
    pub request: Request,
    pub data: Vec<u8>,
}

pub struct Script {
    pub channel: Channel,
    pub isid: [u8; 6],
    /// The initiator's `MaxOutstandingUnexpectedPDUs`.
    pub limit: usize,
    pub numbering: Numbering,
    /// How many commands the window holds when none is outstanding.
    window: u32,
    /// The initiator's immediate PDUs that have no answer yet.
    unexpected: u32,
    nexus: Nexus,
}

impl Portal {
    /// The profile is the initiator's.
    pub fn new(profile: Option<Profile>, link: Link) -> Self {
        let initiator = Initiator::new(&device(profile, link)).timeout(TIMEOUT);
        let device = device(None, link);
        let listener = Listener::bind(&device, ([127, 0, 0, 1], 0)).unwrap();
        Self { memory: Memory::random(SIZE), initiator, device, listener }
    }

    pub fn address(&self) -> SocketAddr {
        ([127, 0, 0, 1], self.listener.address().port().unwrap()).into()
    }

    /// Opens the disk, and leaves the session to the test.
    pub fn open(&self, window: u32) -> (Disk, Script) {
        thread::scope(|scope| {
            let opening = scope.spawn(|| self.initiator.open(self.address(), TARGET, 0).unwrap());
            let mut script = self.accept(window);
            (script.answer_during(|| opening.join().unwrap()), script)
        })
    }

    pub fn has_request(&self) -> bool {
        self.listener.try_request().unwrap().is_some()
    }

    pub fn accept(&self, window: u32) -> Script {
        let queues = QueueOptions::new().receive_length(9000).receive_depth(256).descriptors(1024);
        let channel = Channel::reliable(&self.device, &queues).unwrap();
        let private_data = PrivateData { invalidation: true }.encode();
        let settings = ConnectOptions::new().receiver_retries(0).private_data(private_data);
        channel.accept(self.listener.request(TIMEOUT).unwrap(), &settings, TIMEOUT).unwrap();
        let nexus =
            Target::new(TARGET, vec![self.memory.boxed()]).unwrap().connect("initiator", [0; 6]);
        // The numbers wrap early in every test.
        let numbering = Numbering { stat_sn: StatSn(u32::MAX - 20), ..Numbering::default() };
        let mut script =
            Script { channel, isid: [0; 6], limit: 0, numbering, window, unexpected: 0, nexus };
        script.log_in();
        script
    }
}

impl Script {
    fn log_in(&mut self) {
        let preferences = Preferences {
            rdma: true,
            digests: false,
            initial_r2t: true,
            immediate_data: true,
            max_burst_length: 1 << 20,
            first_burst_length: 8192,
            max_outstanding_r2t: 1,
            receive_segment_length: 8192,
            send_segment_length: 8192,
            unexpected_pdus: UNEXPECTED_PDUS,
        };
        let mut negotiation = Negotiation::new(Role::Target, preferences);
        for stage in [Stage::SECURITY, Stage::OPERATIONAL] {
            let Pdu { request: Request::LoginRequest(request), data, .. } = self.next() else {
                panic!("that is no login");
            };
            let mut answers = Keys::new();
            negotiation.absorb(&Keys::parse(&data).unwrap(), &mut answers).unwrap();
            match stage {
                Stage::SECURITY => answers.push("AuthMethod", "None"),
                _ => negotiation.declare(&mut answers),
            }
            (self.isid, self.numbering.exp_cmd_sn) = (request.isid, request.cmd_sn);
            self.numbering.max_cmd_sn = request.cmd_sn.advance(self.window - 1);
            let (next_stage, tag, numbering) = (request.next_stage, request.tag, self.numbering);
            let response = LoginResponse {
                transits: true,
                stage,
                next_stage,
                tag,
                numbering,
                ..Default::default()
            };
            self.send(response, &answers.encode());
        }
        self.limit =
            negotiation.finish().peer_unexpected_pdus.expect("it declares one").get() as usize;
    }

    pub fn send(&mut self, response: impl Into<Response>, data: &[u8]) {
        let work = self.prepare(response.into(), data);
        self.channel.submit(work, TIMEOUT).unwrap();
    }

    pub fn prepare(&mut self, response: Response, data: &[u8]) -> Work {
        self.numbering.stat_sn = self.numbering.stat_sn.advance(response.takes_stat_sn().into());
        let headers = iser::Header::default().before(&response.encode(data.len()));
        Work::send(self.channel.device().allocate_from(&[&headers, data].concat()).unwrap())
    }

    pub fn next(&mut self) -> Pdu {
        self.poll(TIMEOUT).expect("the initiator is silent")
    }

    /// Answers pings until a command comes.
    pub fn next_command(&mut self) -> Pdu {
        loop {
            match self.next() {
                pdu @ Pdu { request: Request::Command(_), .. } => return pdu,
                pdu => self.answer(&pdu),
            }
        }
    }

    /// Checks that the initiator keeps to the window, and to our limit on unexpected PDUs.
    pub fn poll(&mut self, timeout: Duration) -> Option<Pdu> {
        let message = match self.channel.receive(timeout) {
            Err(error) if error.kind() == softrdma::ErrorKind::TimedOut => return None,
            message => message.unwrap(),
        };
        let parts = iser::Message::parse(&message.data).unwrap();
        let request = Request::parse(parts.basic).unwrap();
        match request {
            Request::Command(Command { cmd_sn, .. }) => self.admit(cmd_sn),
            Request::NopOut(nop) if nop.tag == TaskTag::RESERVED => {}
            Request::NopOut(nop) if !nop.is_immediate => {
                self.admit(nop.cmd_sn);
                self.numbering.max_cmd_sn = self.numbering.max_cmd_sn.next();
            }
            Request::LoginRequest(_) => {}
            _ => self.unexpected += 1,
        }
        assert!(self.unexpected <= UNEXPECTED_PDUS);
        Some(Pdu { header: parts.header, request, data: parts.data.to_vec() })
    }

    fn admit(&mut self, cmd_sn: CmdSn) {
        assert_eq!(cmd_sn, self.numbering.exp_cmd_sn);
        assert!(!cmd_sn.is_after(self.numbering.max_cmd_sn), "{cmd_sn:?} is outside the window");
        self.numbering.exp_cmd_sn = cmd_sn.next();
        // RFC 7145 8.1.1.3.
        self.unexpected = 0;
    }

    /// Does what a good target would.
    pub fn answer(&mut self, pdu: &Pdu) {
        let numbering = self.numbering;
        match pdu.request {
            Request::Command(_) => {
                let (response, sense) = self.run(pdu);
                self.send(response, &sense);
            }
            Request::NopOut(nop) if nop.tag == TaskTag::RESERVED => {}
            Request::NopOut(nop) => {
                self.send(NopIn { tag: nop.tag, numbering, ..NopIn::default() }, &[])
            }
            Request::LogoutRequest(logout) => {
                self.send(LogoutResponse { tag: logout.tag, numbering, ..Default::default() }, &[]);
            }
            other => panic!("{other:?} came"),
        }
    }

    pub fn answer_during<T: Send>(&mut self, work: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| {
            let working = scope.spawn(work);
            while !working.is_finished() {
                self.poll(Duration::from_millis(1)).into_iter().for_each(|pdu| self.answer(&pdu));
            }
            working.join().unwrap()
        })
    }

    /// Answers until the initiator has logged out.
    pub fn serve(&mut self) {
        loop {
            let pdu = self.next();
            self.answer(&pdu);
            if matches!(pdu.request, Request::LogoutRequest(_)) {
                return self.await_disconnection();
            }
        }
    }

    pub fn await_disconnection(&self) {
        let end = std::iter::repeat_with(|| self.channel.receive(TIMEOUT)).find_map(Result::err);
        assert_ne!(end.unwrap().kind(), softrdma::ErrorKind::TimedOut);
    }

    /// A response without data, which makes room for one more command.
    pub fn response(&mut self, pdu: &Pdu) -> CommandResponse {
        self.numbering.max_cmd_sn = self.numbering.max_cmd_sn.next();
        CommandResponse { tag: pdu.command().tag, numbering: self.numbering, ..Default::default() }
    }

    /// Moves a command's data, and returns its response and data segment.
    pub fn run(&mut self, pdu: &Pdu) -> (CommandResponse, Vec<u8>) {
        let (command, device) = (pdu.command(), self.channel.device());
        let length = command.expected_length as usize;
        let expected = if command.writes { Transfer::Out(length) } else { Transfer::In(length) };
        let expected = if length == 0 { Transfer::None } else { expected };
        let mut data_in = device.allocate(length).unwrap();
        let done = self.nexus.begin(command.lun, &Cdb(command.cdb), expected).map_or_else(
            |refusal| refusal,
            |task| {
                let data_out = pdu.header.write.map_or(pdu.data.clone(), |tag| {
                    let work = Work::read(device.allocate(length).unwrap(), remote(tag, length));
                    self.channel.submit(work, TIMEOUT).unwrap().finish(TIMEOUT).unwrap()[0].to_vec()
                });
                let Outcome::Done(done) = task.run(&data_out, &mut data_in) else { unreachable!() };
                done
            },
        );
        if let Some(tag) = pdu.header.read.filter(|_| done.data_in > 0) {
            data_in.truncate(done.data_in);
            self.channel.submit(Work::write(data_in, remote(tag, length)), TIMEOUT).unwrap();
        }
        let sense = [&[0, done.sense.len() as u8], &done.sense[..]].concat();
        let response = CommandResponse {
            status: done.status.0,
            residual: done.residual,
            ..self.response(pdu)
        };
        (response, if done.sense.is_empty() { Vec::new() } else { sense })
    }
}

impl Pdu {
    pub fn command(&self) -> Command {
        let Request::Command(command) = self.request else { panic!("{:?} came", self.request) };
        command
    }
}

pub fn remote(tag: SteeringTag, length: usize) -> RemoteBuffer {
    RemoteBuffer::new(tag.address, length as u64, tag.key)
}
