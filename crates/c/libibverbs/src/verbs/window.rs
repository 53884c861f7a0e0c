//! Memory windows.

use std::ffi::c_int;

use softrdma_device::Device;
use softrdma_transport::{Access, Operation, VerbError, WindowBinding, WindowKind};
use softrdma_wire::Key;

use super::object::{Held, Object, Resource};
use super::*;
use crate::entry::*;
use crate::sys::*;

/// The part of a key that each binding changes.
const TAG: u32 = 0xff;

struct Window {
    /// Binding changes the tag, but the index goes on naming the window.
    first_key: Key,
    _domain: Held<Domain>,
}

impl Resource for Window {
    type C = ibv_mw;
    type Extended = ibv_mw;
    const NOUN: &'static str = "memory window";

    fn release(&self, device: &Device) -> Result<()> {
        Ok(device.destroy_window(self.first_key)?)
    }
}

pub unsafe extern "C" fn alloc_mw(pd: *mut ibv_pd, kind: u32) -> *mut ibv_mw {
    null_or(|| {
        // SAFETY: `pd` is null or live.
        let domain = unsafe { Domain::hold(pd) }?;
        let window_kind = match kind {
            IBV_MW_TYPE_1 => WindowKind::Domain,
            IBV_MW_TYPE_2 => WindowKind::QueuePair,
            _ => return Err(Errno::INVALID.because("there is no such type of window")),
        };
        let owner = domain.context();
        Object::create(owner, |serial| {
            let key = owner.device().create_window(domain.id, window_kind)?;
            let c =
                ibv_mw { context: owner.as_c(), pd, rkey: key.0, handle: serial.handle(), kind };
            Ok((c, Window { first_key: key, _domain: domain.clone() }))
        })
    })
}

pub unsafe extern "C" fn dealloc_mw(mw: *mut ibv_mw) -> c_int {
    // SAFETY: `mw` is null or live, and the program gives it up.
    unsafe { Object::<Window>::destroy(mw, "ibv_dealloc_mw") }
}

/// The operation that binds `mw` under the tag of `key`.
///
/// # Safety
/// `mw` and the region in `range` are null or live.
pub(super) unsafe fn binding(
    mw: *mut ibv_mw,
    key: u32,
    range: &ibv_mw_bind_info,
) -> std::result::Result<Operation, VerbError> {
    // SAFETY: the window and the region are null or live.
    let (window, region) = unsafe { (mw.as_ref(), range.mr.as_ref()) };
    let window = window.ok_or(VerbError::Invalid("a bind needs a window"))?;
    let access = Access::from_bits(range.mw_access_flags);
    Ok(Operation::Bind(WindowBinding {
        key: Key(window.rkey & !TAG | key & TAG),
        region: region.map_or(Key::default(), |region| Key(region.lkey)),
        address: range.addr,
        length: range.length,
        access: access.ok_or(VerbError::Invalid("a window has no such access flag"))?,
    }))
}

/// Binds a type 1 window, whose next key is ours to choose.
pub unsafe extern "C" fn bind_mw(
    qp: *mut ibv_qp,
    mw: *mut ibv_mw,
    bind: *mut ibv_mw_bind,
) -> c_int {
    // SAFETY: the handles are null or live, and `bind` is null or readable.
    errno_or_zero(|| unsafe {
        let (key, bind) = (input(mw)?.rkey, input(bind)?);
        let rkey = key & !TAG | key.wrapping_add(1) & TAG;
        let mut request = ibv_send_wr {
            wr_id: bind.wr_id,
            opcode: IBV_WR_BIND_MW,
            send_flags: bind.send_flags,
            bind_mw: BindRequest { mw, rkey, bind_info: bind.bind_info },
            ..Default::default()
        };
        match post_send(qp, &raw mut request, std::ptr::null_mut()) {
            0 => (*mw).rkey = rkey,
            errno => return Err(Errno(errno).because("posting the bind has failed")),
        }
        Ok(())
    })
}
