//! What the kernel says of this process's mappings and threads.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{Dev, makedev};
use rustix::mm::MprotectFlags;
use softrdma_os::PrivateFd;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Mapping {
    pub addresses: Range<u64>,
    pub protection: MprotectFlags,
    pub is_shared: bool,
    /// The device and the inode, which is 0 for anonymous memory.
    pub file: (Dev, u64),
    pub offset: u64,
}

impl Mapping {
    /// What to add to an address, wrapping, to get its offset in the file.
    pub fn shift(&self) -> u64 {
        self.offset.wrapping_sub(self.addresses.start)
    }

    pub fn within(&self, range: &Range<u64>) -> Self {
        let addresses = self.addresses.start.max(range.start)..self.addresses.end.min(range.end);
        Self { offset: addresses.start.wrapping_add(self.shift()), addresses, ..*self }
    }

    fn parse(line: &str) -> Option<Self> {
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let mut fields = line.split_ascii_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        let (rights, offset) = (fields.next()?, fields.next()?);
        let (major, minor) = fields.next()?.split_once(':')?;
        Some(Self {
            addresses: hex(start)?..hex(end)?,
            protection: protection(['r', 'w', 'x'].map(|right| rights.contains(right))),
            is_shared: rights.contains('s'),
            file: (makedev(hex(major)? as u32, hex(minor)? as u32), fields.next()?.parse().ok()?),
            offset: hex(offset)?,
        })
    }
}

fn protection(rights: [bool; 3]) -> MprotectFlags {
    let flags = [MprotectFlags::READ, MprotectFlags::WRITE, MprotectFlags::EXEC];
    flags.into_iter().zip(rights).filter_map(|(flag, is_set)| is_set.then_some(flag)).collect()
}

/// The files stay open, so that pages can go back when the program has no descriptor to spare.
pub(crate) struct Layout {
    maps: PrivateFd,
    status: PrivateFd,
}

pub(crate) struct Status {
    pub threads: u64,
    /// By io_uring or an adapter, which would go on using pages that had been replaced.
    pub has_pinned_pages: bool,
}

impl Layout {
    pub fn open() -> io::Result<Self> {
        let open = |path| File::open(path).map(|file| OwnedFd::from(file).into());
        Ok(Self { maps: open("/proc/self/maps")?, status: open("/proc/self/status")? })
    }

    pub fn status(&self) -> io::Result<Status> {
        let text = read(&self.status)?;
        let number = |name| {
            let value = text.lines().find_map(|line| line.strip_prefix(name));
            let number = value.and_then(|value| value.split_whitespace().next()?.parse().ok());
            number.ok_or(io::ErrorKind::InvalidData)
        };
        Ok(Status { threads: number("Threads:")?, has_pinned_pages: number("VmPin:")? > 0 })
    }

    pub fn all(&self) -> io::Result<Vec<Mapping>> {
        Ok(read(&self.maps)?.lines().filter_map(Mapping::parse).collect())
    }

    /// The whole of each mapping that has a part in `range`, in order.
    pub fn touching(&self, range: &Range<u64>) -> io::Result<Vec<Mapping>> {
        let (mut found, mut next) = (Vec::new(), range.start);
        while next < range.end {
            match self.at_or_after(next) {
                Ok(mapping) => {
                    next = mapping.addresses.end;
                    found.push(mapping);
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => break,
                // Before Linux 6.11 there is only the whole list.
                Err(_) => (found, next) = (self.all()?, range.end),
            }
        }
        found.retain(|mapping| !mapping.within(range).addresses.is_empty());
        Ok(found)
    }

    fn at_or_after(&self, address: u64) -> io::Result<Mapping> {
        // SAFETY: the structure holds only integers.
        let mut query: libc::procmap_query = unsafe { std::mem::zeroed() };
        query.size = size_of_val(&query) as u64;
        query.query_flags = libc::PROCMAP_QUERY_COVERING_OR_NEXT_VMA.into();
        query.query_addr = address;
        // SAFETY: the kernel fills in the structure, which names no other memory.
        if unsafe { libc::ioctl(self.maps.as_raw_fd(), libc::PROCMAP_QUERY, &raw mut query) } != 0 {
            return Err(io::Error::last_os_error());
        }
        let has = |flag| query.vma_flags & u64::from(flag) != 0;
        let rights = [
            libc::PROCMAP_QUERY_VMA_READABLE,
            libc::PROCMAP_QUERY_VMA_WRITABLE,
            libc::PROCMAP_QUERY_VMA_EXECUTABLE,
        ];
        Ok(Mapping {
            addresses: query.vma_start..query.vma_end,
            protection: protection(rights.map(has)),
            is_shared: has(libc::PROCMAP_QUERY_VMA_SHARED),
            file: (makedev(query.dev_major, query.dev_minor), query.inode),
            offset: query.vma_offset,
        })
    }
}

fn read(file: &PrivateFd) -> io::Result<String> {
    let (mut text, mut piece) = (Vec::new(), [0; 4096]);
    loop {
        match rustix::io::pread(file, &mut piece, text.len() as u64)? {
            0 => return Ok(String::from_utf8_lossy(&text).into_owned()),
            length => text.extend(&piece[..length]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_and_the_list_agree_on_the_programs_code() {
        let layout = Layout::open().unwrap();
        let address = read as *const () as u64;
        let listed = layout.all().unwrap().into_iter().find(|it| it.addresses.contains(&address));
        let listed = listed.unwrap();
        assert_eq!(listed.protection, MprotectFlags::READ | MprotectFlags::EXEC);
        assert_ne!(listed.file.1, 0);
        assert_eq!(layout.touching(&(address..address + 1)).unwrap(), [listed]);
    }
}
