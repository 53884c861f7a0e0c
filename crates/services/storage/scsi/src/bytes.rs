//! Big-endian fields, of any width up to eight bytes.

use std::ops::Range;

/// The number in `bytes`.
pub fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// The number at `at`, if `bytes` reaches that far.
pub fn field(bytes: &[u8], at: Range<usize>) -> Option<u64> {
    bytes.get(at).map(number)
}

/// Fills `bytes` with `value`, or with ones if it does not fit, which is how SCSI says "more".
pub fn store(bytes: &mut [u8], value: u64) {
    let all = value.to_be_bytes();
    let (excess, kept) = all.split_at(all.len() - bytes.len());
    if number(excess) == 0 { bytes.copy_from_slice(kept) } else { bytes.fill(0xff) }
}

/// The text of a field that is padded with spaces or zeros, with all but printable ASCII escaped.
pub fn text(bytes: &[u8]) -> String {
    let end = bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len());
    bytes[..end].trim_ascii().escape_ascii().to_string()
}

/// Appends `value` as a field of `width` bytes.
pub fn push(bytes: &mut Vec<u8>, width: usize, value: u64) {
    let start = bytes.len();
    bytes.resize(start + width, 0);
    store(&mut bytes[start..], value);
}

/// Fills the field at `at` with the number of bytes from offset `from` to the end.
pub fn store_length(bytes: &mut [u8], at: Range<usize>, from: usize) {
    let length = bytes.len() - from;
    store(&mut bytes[at], length as u64);
}

/// `text`, then at least one zero, in a multiple of four bytes.
pub fn terminated(text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize((text.len() + 1).next_multiple_of(4), 0);
    bytes
}
