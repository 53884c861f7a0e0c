//! The MADs of a vendor's class in which softrdma's hosts ask each other questions.

const BASE_VERSION: u8 = 1;
const CLASS: u8 = 0x0b;
const CLASS_VERSION: u8 = 1;
/// Where the common header ends.
const DATA: usize = 24;
const MAGIC: &[u8; 8] = b"softrdma";

#[derive(Clone, Copy)]
pub enum VendorMethod {
    Get = 0x01,
    Send = 0x03,
}

impl VendorMethod {
    /// A MAD with as much of `data` as fits.
    pub fn wrap(self, data: &[u8]) -> [u8; 256] {
        let mut mad = [0; 256];
        mad[..4].copy_from_slice(&self.header());
        mad[DATA..].iter_mut().zip(MAGIC.iter().chain(data)).for_each(|(to, from)| *to = *from);
        mad
    }

    /// The data of a MAD with this method, and the zeroes after them.
    pub fn data_of(self, mad: &[u8]) -> Option<&[u8]> {
        mad.get(DATA..).filter(|_| mad.starts_with(&self.header()))?.strip_prefix(MAGIC)
    }

    fn header(self) -> [u8; 4] {
        [BASE_VERSION, CLASS, CLASS_VERSION, self as u8]
    }
}
