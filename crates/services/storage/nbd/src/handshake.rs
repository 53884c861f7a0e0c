//! The fixed newstyle handshake, with no I/O. There is one export, which answers to any name.

use crate::{MAX_PAYLOAD, number};

/// The two magic numbers, and the flags FIXED_NEWSTYLE and NO_ZEROES.
pub const GREETING: &[u8] = b"NBDMAGICIHAVEOPT\0\x03";
const OPTION_MAGIC: &[u8] = b"IHAVEOPT";
const REPLY_MAGIC: u64 = 0x0003_e889_0455_65a9;
const CLIENT_FLAGS_LENGTH: usize = 4;
const KNOWN_CLIENT_FLAGS: u64 = 0b11;
const NO_ZEROES: u64 = 0b10;
const OPTION_HEADER_LENGTH: usize = 16;
/// A name has at most 4096 bytes, and some options add a list to it.
const MAX_OPTION_LENGTH: u64 = 64 << 10;
const OLD_PADDING: usize = 124;
const PAGE: u32 = 4096;

const EXPORT_NAME: u32 = 1;
const ABORT: u32 = 2;
const LIST: u32 = 3;
const INFO: u32 = 6;
const GO: u32 = 7;
const STRUCTURED_REPLY: u32 = 8;
const LIST_META_CONTEXT: u32 = 9;
const SET_META_CONTEXT: u32 = 10;

/// The only meta context, and its number.
const ALLOCATION: &[u8] = b"base:allocation";
pub const ALLOCATION_ID: u32 = 0;

const REPLY_ACK: u32 = 1;
const REPLY_SERVER: u32 = 2;
const REPLY_INFO: u32 = 3;
const REPLY_META_CONTEXT: u32 = 4;
const REPLY_UNSUPPORTED: u32 = 1 << 31 | 1;
const REPLY_INVALID: u32 = 1 << 31 | 3;

const INFO_EXPORT: u16 = 0;
const INFO_BLOCK_SIZE: u16 = 3;

const HAS_FLAGS: u16 = 1 << 0;
const READ_ONLY: u16 = 1 << 1;
const SEND_FLUSH: u16 = 1 << 2;
const SEND_FUA: u16 = 1 << 3;
const SEND_TRIM: u16 = 1 << 5;
const SEND_WRITE_ZEROES: u16 = 1 << 6;
/// All clients share one session and no cache, so one's flush covers what any has written.
const CAN_MULTI_CONN: u16 = 1 << 8;

/// What clients are told of the disk.
#[derive(Clone, Copy, Debug)]
pub struct Export {
    pub size: u64,
    pub block_size: u32,
    pub is_read_only: bool,
    pub can_trim: bool,
}

/// After sending [`GREETING`], read `wanted` bytes and give them to `handle`, until it says otherwise.
#[derive(Debug, Default)]
pub struct Handshake {
    awaits: Awaits,
    omits_zeroes: bool,
    pub extensions: Extensions,
}

/// What the client has asked for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extensions {
    pub structured_replies: bool,
    pub block_status: bool,
}

#[derive(Clone, Copy, Debug, Default)]
enum Awaits {
    #[default]
    Flags,
    Header,
    Data {
        option: u32,
        length: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Continue,
    Transmit,
    Close,
}

impl Handshake {
    /// It may be 0.
    pub fn wanted(&self) -> usize {
        match self.awaits {
            Awaits::Flags => CLIENT_FLAGS_LENGTH,
            Awaits::Header => OPTION_HEADER_LENGTH,
            Awaits::Data { length, .. } => length,
        }
    }

    /// Adds what is to be sent to `out`.
    pub fn handle(&mut self, bytes: &[u8], export: &Export, out: &mut Vec<u8>) -> Next {
        assert_eq!(bytes.len(), self.wanted());
        match std::mem::replace(&mut self.awaits, Awaits::Header) {
            Awaits::Flags if number(bytes) & !KNOWN_CLIENT_FLAGS != 0 => return Next::Close,
            Awaits::Flags => self.omits_zeroes = number(bytes) & NO_ZEROES != 0,
            Awaits::Header => {
                let (option, length) = (number(&bytes[8..12]) as u32, number(&bytes[12..]));
                if !bytes.starts_with(OPTION_MAGIC) || length > MAX_OPTION_LENGTH {
                    return Next::Close;
                }
                self.awaits = Awaits::Data { option, length: length as usize };
            }
            Awaits::Data { option, .. } => return self.answer(option, bytes, export, out),
        }
        Next::Continue
    }

    fn answer(&mut self, option: u32, data: &[u8], export: &Export, out: &mut Vec<u8>) -> Next {
        let mut reply = |kind: u32, parts: &[&[u8]]| {
            let data = parts.concat();
            out.extend(REPLY_MAGIC.to_be_bytes());
            out.extend([option, kind, data.len() as u32].map(u32::to_be_bytes).as_flattened());
            out.extend(data);
        };
        let description = [&export.size.to_be_bytes()[..], &flags(export).to_be_bytes()].concat();
        match option {
            EXPORT_NAME => {
                out.extend(description);
                out.resize(out.len() + if self.omits_zeroes { 0 } else { OLD_PADDING }, 0);
                return Next::Transmit;
            }
            ABORT => {
                reply(REPLY_ACK, &[]);
                return Next::Close;
            }
            LIST if data.is_empty() => {
                let length_of_name = 0u32;
                reply(REPLY_SERVER, &[&length_of_name.to_be_bytes()]);
                reply(REPLY_ACK, &[]);
            }
            INFO | GO if is_request_for_export(data) => {
                let preferred = export.block_size.next_power_of_two().max(PAGE);
                let sizes = [1, preferred, MAX_PAYLOAD].map(u32::to_be_bytes);
                reply(REPLY_INFO, &[&INFO_EXPORT.to_be_bytes(), &description]);
                reply(REPLY_INFO, &[&INFO_BLOCK_SIZE.to_be_bytes(), sizes.as_flattened()]);
                reply(REPLY_ACK, &[]);
                return if option == GO { Next::Transmit } else { Next::Continue };
            }
            STRUCTURED_REPLY if data.is_empty() => {
                self.extensions.structured_replies = true;
                reply(REPLY_ACK, &[]);
            }
            LIST_META_CONTEXT | SET_META_CONTEXT
                if self.extensions.structured_replies
                    && let Some(queries) = queries(data) =>
            {
                let lists_all = queries.is_empty() || queries.contains(&&b"base:"[..]);
                let matches =
                    queries.contains(&ALLOCATION) || option == LIST_META_CONTEXT && lists_all;
                if option == SET_META_CONTEXT {
                    self.extensions.block_status = matches;
                }
                if matches {
                    reply(REPLY_META_CONTEXT, &[&ALLOCATION_ID.to_be_bytes(), ALLOCATION]);
                }
                reply(REPLY_ACK, &[]);
            }
            LIST | INFO..=SET_META_CONTEXT => reply(REPLY_INVALID, &[]),
            _ => reply(REPLY_UNSUPPORTED, &[]),
        }
        Next::Continue
    }
}

/// A counted name, and then a counted list of 16-bit items.
fn is_request_for_export(data: &[u8]) -> bool {
    let list = counted(data).and_then(|(_, list)| list.split_at_checked(2));
    list.is_some_and(|(count, items)| items.len() as u64 == 2 * number(count))
}

/// A counted name, and then a counted list of counted queries.
fn queries(data: &[u8]) -> Option<Vec<&[u8]>> {
    let (count, mut rest) = counted(data)?.1.split_at_checked(4)?;
    let mut queries = Vec::new();
    while !rest.is_empty() {
        let query;
        (query, rest) = counted(rest)?;
        queries.push(query);
    }
    (queries.len() as u64 == number(count)).then_some(queries)
}

/// A string after its length, and what follows it.
fn counted(data: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = data.split_at_checked(4)?;
    rest.split_at_checked(number(length) as usize)
}

fn flags(export: &Export) -> u16 {
    let changes = match (export.is_read_only, export.can_trim) {
        (true, _) => READ_ONLY,
        (false, true) => SEND_FUA | SEND_WRITE_ZEROES | SEND_TRIM,
        (false, false) => SEND_FUA | SEND_WRITE_ZEROES,
    };
    HAS_FLAGS | SEND_FLUSH | CAN_MULTI_CONN | changes
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    const EXPORT: Export =
        Export { size: 1 << 20, block_size: 520, is_read_only: true, can_trim: true };

    fn run(client_flags: u32, option: u32, data: &[u8]) -> (Next, Vec<u8>) {
        let (mut handshake, mut out) = (Handshake::default(), Vec::new());
        let header =
            [OPTION_MAGIC, &option.to_be_bytes(), &(data.len() as u32).to_be_bytes()].concat();
        let inputs = [&client_flags.to_be_bytes()[..], &header, data];
        let mut steps = inputs.into_iter().map(|bytes| handshake.handle(bytes, &EXPORT, &mut out));
        (steps.find(|next| *next != Next::Continue).unwrap_or(Next::Continue), out)
    }

    #[test]
    fn an_old_client_gets_the_size_the_flags_and_its_padding() {
        let description = [0, 0, 0, 0, 0, 0x10, 0, 0, 0x01, 0x07];
        assert_eq!(run(3, EXPORT_NAME, b"any"), (Next::Transmit, description.to_vec()));
        assert_eq!(run(1, EXPORT_NAME, b"").1, [&description[..], &[0; 124]].concat());
    }

    #[test]
    fn unknown_flags_and_long_options_end_the_connection() {
        assert_eq!(run(7, GO, &[0; 6]), (Next::Close, Vec::new()));
        assert_eq!(run(3, GO, &[0; 65537]), (Next::Close, Vec::new()));
    }

    proptest! {
        #[test]
        fn every_option_gets_a_short_reply(option in 2..12u32, data in vec(0..3u8, 0..12)) {
            let (next, out) = run(3, option, &data);
            prop_assert!((20..128).contains(&out.len()));
            prop_assert_eq!(number(&out[8..12]), u64::from(option));
            let is_refused = out[12] == 0x80;
            prop_assert_eq!(next == Next::Transmit, option == GO && !is_refused);
        }
    }
}
