//! The layout of each message (12.6, 12.11). Alternate paths and reliable datagrams are left out:
//! their fields are ignored, and sent as zeroes.

use super::field::{Field, messages};
use super::{CommId, LookupStatus, PrivateData, Reason, ServiceId, Subject, Timeout};
use crate::{Gid, Psn, QKey, Qpn, Service};

messages! {
    /// REQ: asks for a connection.
    Request {
        sender: CommId = (0, 0, 32),
        /// Whose options the datagram's modifier holds.
        vendor: u32 = (5, 0, 24),
        service: ServiceId = (8, 0, 64),
        guid: [u8; 8] = (16, 0, 64),
        qpn: Qpn = (32, 0, 24),
        responder_depth: u8 = (35, 0, 8),
        initiator_depth: u8 = (39, 0, 8),
        /// How long the recipient may take to answer.
        recipient_timeout: Timeout = (43, 0, 5),
        /// See [`Self::transport`].
        transport_code: u8 = (43, 5, 2),
        flow_control: bool = (43, 7, 1),
        /// The first that the sender expects to receive.
        psn: Psn = (44, 0, 24),
        /// How long the sender may take to answer.
        sender_timeout: Timeout = (47, 0, 5),
        /// For both queue pairs.
        retry_count: u8 = (47, 5, 3),
        partition: u16 = (48, 0, 16),
        mtu_code: u8 = (50, 0, 4),
        /// For the recipient's queue pair.
        rnr_retry_count: u8 = (50, 5, 3),
        message_retries: u8 = (51, 0, 4),
        shared_queue: bool = (51, 4, 1),
        extended_transport_code: u8 = (51, 5, 3),
        sender_lid: u16 = (52, 0, 16),
        recipient_lid: u16 = (54, 0, 16),
        sender_gid: Gid = (56, 0, 128),
        recipient_gid: Gid = (72, 0, 128),
        flow_label: u32 = (88, 0, 20),
        rate: u8 = (91, 2, 6),
        traffic_class: u8 = (92, 0, 8),
        hop_limit: u8 = (93, 0, 8),
        service_level: u8 = (94, 0, 4),
        subnet_local: bool = (94, 4, 1),
        /// For the recipient's queue pair.
        ack_timeout: Timeout = (95, 0, 5),
        data: PrivateData<92> = (140, 0, 92 * 8),
    }

    /// MRA: the message has arrived, and its answer will take a while.
    Receipt {
        sender: CommId = (0, 0, 32),
        recipient: CommId = (4, 0, 32),
        subject: Subject = (8, 0, 2),
        wait: Timeout = (9, 0, 5),
    }

    /// REJ.
    Reject {
        sender: CommId = (0, 0, 32),
        recipient: CommId = (4, 0, 32),
        subject: Subject = (8, 0, 2),
        detail_length: u8 = (9, 0, 7),
        reason: Reason = (10, 0, 16),
        detail: PrivateData<72> = (12, 0, 72 * 8),
        data: PrivateData<148> = (84, 0, 148 * 8),
    }

    /// REP: accepts a request.
    Reply {
        sender: CommId = (0, 0, 32),
        recipient: CommId = (4, 0, 32),
        qpn: Qpn = (12, 0, 24),
        vendor_high: u8 = (15, 0, 8),
        /// Takes the place of `qpn` in an XRC connection.
        xrc_qpn: Qpn = (16, 0, 24),
        vendor_middle: u8 = (19, 0, 8),
        /// The first that the sender expects to receive.
        psn: Psn = (20, 0, 24),
        vendor_low: u8 = (23, 0, 8),
        responder_depth: u8 = (24, 0, 8),
        initiator_depth: u8 = (25, 0, 8),
        /// How long the sender's queue pair may take to acknowledge a packet.
        ack_delay: Timeout = (26, 0, 5),
        failover: u8 = (26, 5, 2),
        flow_control: bool = (26, 7, 1),
        /// For the recipient's queue pair.
        rnr_retry_count: u8 = (27, 0, 3),
        shared_queue: bool = (27, 3, 1),
        guid: [u8; 8] = (28, 0, 64),
        data: PrivateData<196> = (36, 0, 196 * 8),
    }

    /// RTU: the connection is ready to use.
    Ready {
        sender: CommId = (0, 0, 32),
        recipient: CommId = (4, 0, 32),
    }

    /// DREQ.
    DisconnectRequest {
        sender: CommId = (0, 0, 32),
        recipient: CommId = (4, 0, 32),
        recipient_qpn: Qpn = (8, 0, 24),
    }

    /// DREP.
    DisconnectReply {
        sender: CommId = (0, 0, 32),
        recipient: CommId = (4, 0, 32),
    }

    /// SIDR REQ: asks which datagram queue pair offers a service.
    LookupRequest {
        sender: CommId = (0, 0, 32),
        partition: u16 = (4, 0, 16),
        service: ServiceId = (8, 0, 64),
        data: PrivateData<216> = (16, 0, 216 * 8),
    }

    /// SIDR REP.
    LookupReply {
        recipient: CommId = (0, 0, 32),
        status: LookupStatus = (4, 0, 8),
        qpn: Qpn = (8, 0, 24),
        service: ServiceId = (12, 0, 64),
        qkey: QKey = (20, 0, 32),
        data: PrivateData<136> = (96, 0, 136 * 8),
    }
}

impl Request {
    const TRANSPORTS: [(Service, (u8, u8)); 3] =
        [(Service::Rc, (0, 0)), (Service::Uc, (1, 0)), (Service::Xrc, (3, 1))];

    pub fn transport(&self) -> Option<Service> {
        let codes = (self.transport_code, self.extended_transport_code);
        Self::TRANSPORTS.iter().find(|row| row.1 == codes).map(|row| row.0)
    }

    /// A request for `transport`. `None` for datagrams, which have no connections.
    pub fn for_transport(transport: Service) -> Option<Self> {
        let (_, (transport_code, extended_transport_code)) =
            *Self::TRANSPORTS.iter().find(|row| row.0 == transport)?;
        Some(Self { transport_code, extended_transport_code, ..Self::default() })
    }
}

impl Reply {
    /// Whose options the datagram's modifier holds.
    pub fn vendor(&self) -> u32 {
        u32::from_be_bytes([0, self.vendor_high, self.vendor_middle, self.vendor_low])
    }

    #[must_use]
    pub fn with_vendor(self, vendor: u32) -> Self {
        let [_, vendor_high, vendor_middle, vendor_low] = vendor.to_be_bytes();
        Self { vendor_high, vendor_middle, vendor_low, ..self }
    }

    /// The sender's queue pair, in whichever field it is.
    pub fn sender_qpn(&self) -> Qpn {
        if self.qpn == Qpn::default() { self.xrc_qpn } else { self.qpn }
    }
}
