//! A device of the system's libibverbs. Queue pairs are made apart from their connection ids, so that
//! they can take receives before there is a route.

mod connection;
mod discovery;
mod ids;
mod library;
mod queues;
mod requests;

use std::net::IpAddr;
use std::ptr;
use std::sync::Arc;

use softrdma_device::Access;
use softrdma_device::wire::{Gid, Key};
use softrdma_verbs_sys::*;

pub use self::discovery::{names, open};
use self::library::{Owned, Verbs, created, provided, succeeded};
use self::queues::SystemQueues;
use super::{Adapter, Extent, Keys, Listening, Path, Shape};
use crate::{Address, Error, Result};

const HOP_LIMIT: u8 = 64;

struct System {
    name: String,
    /// Linux's Soft-RoCE, whose windows need care.
    is_rxe: bool,
    verbs: &'static Verbs,
    /// Those of RoCEv2.
    gids: Vec<ibv_gid_entry>,
    // Fields drop in this order.
    domain: Owned<ibv_pd>,
    context: Owned<ibv_context>,
}

impl System {
    #[inline]
    fn operations(&self) -> &ibv_context_ops {
        // SAFETY: the context is open, and its table does not change.
        unsafe { &(*self.context.get()).ops }
    }

    fn gid_of(&self, ip: IpAddr) -> Result<&ibv_gid_entry> {
        let entry = self.gids.iter().find(|entry| Gid(entry.gid.raw).ip() == ip);
        entry.ok_or(Error::invalid("the source is not an address of the device"))
    }
}

fn raw_gid(ip: IpAddr) -> ibv_gid {
    ibv_gid { raw: Gid::from(ip).0 }
}

fn pointer<T>(handle: usize) -> *mut T {
    ptr::with_exposed_provenance_mut(handle)
}

impl Adapter for System {
    unsafe fn register(&self, extent: Extent<'_>, access: Access) -> Result<Keys> {
        let Extent { address, length, .. } = extent;
        let (start, access) = (pointer(address as usize), access.bits().cast_signed());
        // SAFETY: the domain is live, and the range stays mapped until it is deregistered.
        let region = unsafe { (self.verbs.ibv_reg_mr)(self.domain.get(), start, length, access) };
        let region = created("register memory (it counts against ulimit -l)", region)?;
        // SAFETY: the library has just filled it in.
        let ibv_mr { lkey, rkey, .. } = unsafe { region.read() };
        Ok(Keys { handle: region.expose_provenance().get(), local: Key(lkey), remote: Key(rkey) })
    }

    unsafe fn deregister(&self, region: Keys) -> Result<()> {
        // SAFETY: the region is this adapter's, and is not used again.
        succeeded("deregister memory", unsafe { (self.verbs.ibv_dereg_mr)(pointer(region.handle)) })
    }

    fn create_window(&self) -> Result<Keys> {
        let allocate = provided(self.operations().alloc_mw)?;
        // SAFETY: the domain is live.
        let window = unsafe { allocate(self.domain.get(), IBV_MW_TYPE_2) };
        let window = created("make a memory window", window)?;
        // SAFETY: the library has just filled it in.
        let key = unsafe { window.read() }.rkey;
        let next_tag = key & !0xff | key.wrapping_add(1) & 0xff;
        Ok(Keys {
            handle: window.expose_provenance().get(),
            local: Key(key),
            remote: Key(next_tag),
        })
    }

    unsafe fn destroy_window(&self, window: Keys) -> Result<()> {
        let free = provided(self.operations().dealloc_mw)?;
        // SAFETY: the window is this adapter's, and is not used again.
        succeeded("destroy a memory window", unsafe { free(pointer(window.handle)) })
    }

    fn create_path(&self, from: IpAddr, to: IpAddr) -> Result<Path> {
        let source = self.gid_of(from)?;
        let grh = ibv_global_route {
            dgid: raw_gid(to),
            sgid_index: source.gid_index as u8,
            hop_limit: HOP_LIMIT,
            ..Default::default()
        };
        let mut attributes = ibv_ah_attr {
            grh,
            is_global: 1,
            port_num: source.port_num as u8,
            ..Default::default()
        };
        // SAFETY: the domain is live.
        let handle = unsafe { (self.verbs.ibv_create_ah)(self.domain.get(), &mut attributes) };
        Ok(Path::Handle(created("make an address handle", handle)?.expose_provenance().get()))
    }

    unsafe fn destroy_path(&self, path: Path) {
        if let Path::Handle(handle) = path {
            // SAFETY: the path is this adapter's, and is not used again.
            unsafe { (self.verbs.ibv_destroy_ah)(pointer(handle)) };
        }
    }

    fn create_queues(self: Arc<Self>, shape: &Shape) -> Result<Box<dyn super::Queues>> {
        Ok(Box::new(SystemQueues::new(self, shape)?))
    }

    fn listen(self: Arc<Self>, address: Address) -> Result<Box<dyn Listening>> {
        Ok(Box::new(connection::Listener::new(self, address)?))
    }
}
