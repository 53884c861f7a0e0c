//! An iSCSI initiator over TCP that sends whatever it is told to.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;

use softrdma_iscsi::pdu::*;
use softrdma_iscsi::{CmdSn, TaskTag};
use softrdma_scsi::{Cdb, Sense, SenseKey, Status};

use super::log_in_with;
use crate::harness::Host;
use crate::iser_target::TARGET;

pub struct Peer {
    pub stream: TcpStream,
    cmd_sn: CmdSn,
}

impl Peer {
    pub fn on(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        Self { stream, cmd_sn: CmdSn(0) }
    }

    pub fn new(host: &Host, number: u8) -> Self {
        Self::named(host, "a", number)
    }

    /// Logs in, and takes the unit attention.
    pub fn named(host: &Host, name: &str, number: u8) -> Self {
        let keys = format!("InitiatorName={name}\0TargetName={TARGET}\0");
        let (stream, status) = log_in_with(host, number, &keys);
        assert_eq!(status, [0, 0]);
        let mut peer = Self::on(stream);
        assert_eq!(peer.run(Cdb::TEST_UNIT_READY, &[]).unwrap_err().key, SenseKey::UNIT_ATTENTION);
        peer
    }

    pub fn send(&mut self, pdu: impl Into<Request>, data: &[u8]) {
        self.try_send(pdu, data).unwrap();
    }

    pub fn try_send(&mut self, pdu: impl Into<Request>, data: &[u8]) -> io::Result<()> {
        let (header, padding) = (pdu.into().encode(data.len()), &[0; 3][..padding(data.len())]);
        self.stream.write_all(&[&header, data, padding].concat())
    }

    /// `None` once the target has hung up.
    pub fn receive(&mut self) -> Option<(Response, Vec<u8>)> {
        let mut header = [0; HEADER_LENGTH];
        let outcome = self.stream.read_exact(&mut header);
        outcome.inspect_err(|error| assert_ne!(error.kind(), ErrorKind::WouldBlock)).ok()?;
        let length = Lengths::of(&header).data;
        let mut data = vec![0; length + padding(length)];
        self.stream.read_exact(&mut data).unwrap();
        Some((Response::parse(&header).unwrap(), data))
    }

    /// The last PDU before the target hangs up.
    pub fn last_word(&mut self) -> Option<Response> {
        std::iter::from_fn(|| self.receive()).last().map(|(pdu, _)| pdu)
    }

    /// The header of the next command, which writes `length` bytes.
    pub fn command(&mut self, Cdb(cdb): Cdb, length: usize) -> Command {
        let (cmd_sn, expected_length) = (self.cmd_sn, length as u32);
        self.cmd_sn = cmd_sn.next();
        let (is_final, writes, tag) = (true, length > 0, TaskTag(cmd_sn.0));
        Command { is_final, writes, tag, expected_length, cmd_sn, cdb, ..Default::default() }
    }

    pub fn start(&mut self, cdb: Cdb, data: &[u8]) -> TaskTag {
        let command = self.command(cdb, data.len());
        self.send(command, data);
        command.tag
    }

    pub fn run(&mut self, cdb: Cdb, data: &[u8]) -> Result<(), Sense> {
        let tag = self.start(cdb, data);
        let (pdu, segment) = self.receive().unwrap();
        let Response::CommandResponse(response) = pdu else { panic!("{pdu:?}") };
        assert_eq!(response.tag, tag);
        match Status(response.status) {
            Status::GOOD => Ok(()),
            _ => Err(Sense::parse(sense_of(&segment)).unwrap()),
        }
    }

    /// Shows that the target has taken all that was sent.
    pub fn ping(&mut self) {
        self.send(NopOut { is_immediate: true, tag: TaskTag(1 << 20), ..Default::default() }, &[]);
        assert!(matches!(self.receive(), Some((Response::NopIn(_), _))));
    }
}
