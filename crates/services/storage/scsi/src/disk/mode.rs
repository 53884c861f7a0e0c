//! MODE SENSE and MODE SELECT (SPC-4 7.5, SBC-3 6.5). All initiators share one set of values.

use super::medium::Medium;
use super::opcodes::cdb_length;
use crate::bytes::{field, number, push, store, store_length};
use crate::{Cdb, Sense};

const ERROR_RECOVERY: u8 = 0x01;
const CACHING: u8 = 0x08;
const CONTROL: u8 = 0x0a;
const EXCEPTIONS: u8 = 0x1c;
const ALL_PAGES: u8 = 0x3f;
const PAGES: [u8; 4] = [ERROR_RECOVERY, CACHING, CONTROL, EXCEPTIONS];

const WCE: u8 = 0x04;
const D_SENSE: u8 = 0x04;
const SWP: u8 = 0x08;

/// The values that an initiator can change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Modes {
    pub write_cache: bool,
    pub descriptor_sense: bool,
    pub write_protect: bool,
}

impl Modes {
    pub const DEFAULT: Self =
        Self { write_cache: true, descriptor_sense: false, write_protect: false };

    const fn all(set: bool) -> Self {
        Self { write_cache: set, descriptor_sense: set, write_protect: set }
    }

    fn page(self, code: u8) -> Option<Vec<u8>> {
        let bit = |set: bool, bit: u8| if set { bit } else { 0 };
        let (length, start): (u8, &[u8]) = match code {
            ERROR_RECOVERY => (10, &[]),
            CACHING => (18, &[bit(self.write_cache, WCE)]),
            // GLTSD; commands may be reordered; TAS; BUSY may last for any time.
            CONTROL => (
                10,
                &[
                    0x02 | bit(self.descriptor_sense, D_SENSE),
                    0x10,
                    bit(self.write_protect, SWP),
                    0x40,
                    0,
                    0,
                    0xff,
                    0xff,
                ],
            ),
            // DEXCPT: failures are not predicted.
            EXCEPTIONS => (10, &[0x08]),
            _ => return None,
        };
        let mut page = [&[code, length], start].concat();
        page.resize(2 + usize::from(length), 0);
        Some(page)
    }

    /// The page with a one in each bit that can change.
    fn changeable(code: u8) -> Option<Vec<u8>> {
        let mut page = Self::all(true).page(code)?;
        page.iter_mut().zip(Self::all(false).page(code)?).skip(2).for_each(|(on, off)| *on ^= off);
        Some(page)
    }

    pub fn sense(self, cdb: &Cdb, medium: &Medium) -> Result<Vec<u8>, Sense> {
        let [opcode, flags, selector, subpage, ..] = cdb.0;
        let page = |code| match selector >> 6 {
            0 => Ok(self.page(code)),
            1 => Ok(Self::changeable(code)),
            2 => Ok(Self::DEFAULT.page(code)),
            _ => Err(Sense::SAVING_UNSUPPORTED),
        };
        if !matches!(subpage, 0 | 0xff) {
            return Err(Sense::bad_cdb_field(3, 7));
        }

        // WP and DPOFUA.
        let device = u8::from(medium.properties.read_only || self.write_protect) << 7 | 0x10;
        let is_short = cdb_length(opcode) == 6;
        let (wants_descriptor, long_lba) = (flags & 0x08 == 0, !is_short && flags & 0x10 != 0);
        let descriptor =
            if wants_descriptor { block_descriptor(medium, long_lba) } else { Vec::new() };
        let length = descriptor.len() as u8;
        let mut data = if is_short {
            vec![0, 0, device, length]
        } else {
            vec![0, 0, 0, device, (length == 16).into(), 0, 0, length]
        };
        data.extend(descriptor);

        let wanted = [selector & ALL_PAGES];
        for &code in if wanted == [ALL_PAGES] { &PAGES[..] } else { &wanted } {
            data.extend(page(code)?.ok_or(Sense::bad_cdb_field(2, 5))?);
        }
        let width = if is_short { 1 } else { 2 };
        store_length(&mut data, 0..width, width);
        Ok(data)
    }

    /// The values after MODE SELECT, which takes all of `list` or none.
    pub fn select(mut self, cdb: &Cdb, list: &[u8], medium: &Medium) -> Result<Self, Sense> {
        if list.is_empty() {
            return Ok(self);
        }
        let mut at = skip_header(cdb, list, medium)?;
        while at < list.len() {
            // The PS bit is reserved here, but initiators send back what they read.
            let code = list[at] & 0x7f;
            let (current, changeable) =
                self.page(code).zip(Self::changeable(code)).ok_or(Sense::bad_parameter(at))?;
            if list.get(at + 1).is_some_and(|&length| length != current[1]) {
                return Err(Sense::bad_parameter(at + 1));
            }
            let page = list.get(at..at + current.len()).ok_or(Sense::PARAMETER_LIST_LENGTH)?;
            if let Some(byte) =
                (2..page.len()).find(|&byte| (page[byte] ^ current[byte]) & !changeable[byte] != 0)
            {
                return Err(Sense::bad_parameter(at + byte));
            }
            match code {
                CACHING => self.write_cache = page[2] & WCE != 0,
                CONTROL => {
                    (self.descriptor_sense, self.write_protect) =
                        (page[2] & D_SENSE != 0, page[4] & SWP != 0)
                }
                _ => {}
            }
            at += page.len();
        }
        Ok(self)
    }
}

/// SBC-3 6.5.2.
fn block_descriptor(medium: &Medium, long_lba: bool) -> Vec<u8> {
    let width = if long_lba { 8 } else { 4 };
    let mut descriptor = vec![0; width];
    store(&mut descriptor, medium.capacity());
    push(&mut descriptor, width, medium.block_size());
    descriptor
}

/// The offset of the first page. A block descriptor may not change the disk's format.
fn skip_header(cdb: &Cdb, list: &[u8], medium: &Medium) -> Result<usize, Sense> {
    let (header, length_at) = if cdb_length(cdb.0[0]) == 6 { (4, 3..4) } else { (8, 6..8) };
    let descriptor = field(list, length_at.clone())
        .and_then(|length| list.get(header..header + length as usize));
    let descriptor = descriptor.ok_or(Sense::PARAMETER_LIST_LENGTH)?;
    if !descriptor.is_empty() {
        let current = block_descriptor(medium, header == 8 && list[4] & 1 != 0);
        if descriptor.len() != current.len() {
            return Err(Sense::bad_parameter(length_at.start));
        }
        // A count of 0 keeps the capacity.
        let (count, size) = descriptor.split_at(current.len() / 2);
        if descriptor != current && (number(count), number(size)) != (0, medium.block_size()) {
            return Err(Sense::bad_parameter(header));
        }
    }
    Ok(header + descriptor.len())
}
