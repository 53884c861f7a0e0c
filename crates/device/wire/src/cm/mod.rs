//! The connection manager's management datagrams (chapter 12), and how IP addresses and ports ride
//! in them (annex A11).

mod field;
mod ip;
mod messages;
mod numbers;
#[cfg(test)]
mod tests;

pub use ip::{IP_HEADER_LENGTH, IpHeader};
pub use messages::*;
pub use numbers::*;

use field::Field;

pub const MAD_LENGTH: usize = 256;

/// Base version 1, the connection management class, its version 2, and the method Send.
const PREAMBLE: [u8; 4] = [1, 7, 2, 3];
const TRANSACTION_AT: usize = 8;
const ATTRIBUTE_AT: usize = 16;
const MODIFIER_AT: usize = 20;
const MESSAGE_AT: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MadError {
    #[error("a management datagram has 256 bytes, not {0}")]
    Length(usize),
    #[error("version, class and method {0:02x?} are not those of connection management")]
    Class([u8; 4]),
    #[error("connection management attribute {0:#06x} is not supported")]
    Attribute(u16),
}

/// Declares [`Message`] from the attribute number of each kind.
macro_rules! attributes {
    ($($kind:ident = $attribute:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Message {
            $($kind($kind),)*
        }

        impl Message {
            fn read(attribute: u16, bytes: &[u8]) -> Result<Self, MadError> {
                match attribute {
                    $($attribute => Ok(Self::$kind($kind::read(bytes))),)*
                    _ => Err(MadError::Attribute(attribute)),
                }
            }

            /// Returns the attribute number.
            fn write(&self, bytes: &mut [u8]) -> u16 {
                match self {
                    $(Self::$kind(message) => {
                        message.write(bytes);
                        $attribute
                    })*
                }
            }
        }

        $(impl From<$kind> for Message {
            fn from(message: $kind) -> Self {
                Self::$kind(message)
            }
        })*
    };
}

attributes! {
    Request = 0x10,
    Receipt = 0x11,
    Reject = 0x12,
    Reply = 0x13,
    Ready = 0x14,
    DisconnectRequest = 0x15,
    DisconnectReply = 0x16,
    LookupRequest = 0x17,
    LookupReply = 0x18,
}

impl Message {
    /// The sender's id for the connection, if the message has one.
    pub fn sender(&self) -> CommId {
        match *self {
            Self::Request(Request { sender, .. })
            | Self::Receipt(Receipt { sender, .. })
            | Self::Reject(Reject { sender, .. })
            | Self::Reply(Reply { sender, .. })
            | Self::Ready(Ready { sender, .. })
            | Self::DisconnectRequest(DisconnectRequest { sender, .. })
            | Self::DisconnectReply(DisconnectReply { sender, .. })
            | Self::LookupRequest(LookupRequest { sender, .. }) => sender,
            Self::LookupReply(_) => CommId::UNKNOWN,
        }
    }

    /// The recipient's id for the connection, if the sender knows it.
    pub fn recipient(&self) -> CommId {
        match *self {
            Self::Receipt(Receipt { recipient, .. })
            | Self::Reject(Reject { recipient, .. })
            | Self::Reply(Reply { recipient, .. })
            | Self::Ready(Ready { recipient, .. })
            | Self::DisconnectRequest(DisconnectRequest { recipient, .. })
            | Self::DisconnectReply(DisconnectReply { recipient, .. })
            | Self::LookupReply(LookupReply { recipient, .. }) => recipient,
            Self::Request(_) | Self::LookupRequest(_) => CommId::UNKNOWN,
        }
    }

    /// What a message that opens an exchange asks for.
    pub fn wanted_service(&self) -> Option<ServiceId> {
        match *self {
            Self::Request(Request { service, .. })
            | Self::LookupRequest(LookupRequest { service, .. }) => Some(service),
            _ => None,
        }
    }
}

/// A management datagram: the payload of a UD send to [`Qpn::MANAGEMENT`](crate::Qpn::MANAGEMENT).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mad {
    /// An answer repeats that of the message which it answers.
    pub transaction: TransactionId,
    /// In requests and replies, the options of enhanced connection establishment.
    pub modifier: u32,
    pub message: Message,
}

impl Mad {
    pub fn new(transaction: TransactionId, message: impl Into<Message>) -> Self {
        Self { transaction, modifier: 0, message: message.into() }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, MadError> {
        if bytes.len() != MAD_LENGTH {
            return Err(MadError::Length(bytes.len()));
        }
        let preamble = Field::read(bytes, 0, 32);
        if preamble != PREAMBLE {
            return Err(MadError::Class(preamble));
        }
        let attribute = Field::read(bytes, ATTRIBUTE_AT * 8, 16);
        Ok(Self {
            transaction: Field::read(bytes, TRANSACTION_AT * 8, 64),
            modifier: Field::read(bytes, MODIFIER_AT * 8, 32),
            message: Message::read(attribute, &bytes[MESSAGE_AT..])?,
        })
    }

    pub fn to_bytes(&self) -> [u8; MAD_LENGTH] {
        let mut bytes = [0; MAD_LENGTH];
        PREAMBLE.write(&mut bytes, 0, 32);
        self.transaction.write(&mut bytes, TRANSACTION_AT * 8, 64);
        self.modifier.write(&mut bytes, MODIFIER_AT * 8, 32);
        let attribute = self.message.write(&mut bytes[MESSAGE_AT..]);
        attribute.write(&mut bytes, ATTRIBUTE_AT * 8, 16);
        bytes
    }
}
