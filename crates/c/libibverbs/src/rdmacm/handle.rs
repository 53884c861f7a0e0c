//! Ids: what stands behind an `rdma_cm_id`, from its making to its end.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::{Mutex, MutexGuard};

use softrdma_check::handles;
use softrdma_device::cm::{Enhancement, Id, IdOption, Parameters, PortSpace, Timeout};
use softrdma_os::lock;
use softrdma_transport::QpKind;

use super::address_info::AddressInfo;
use super::channel::{self, queue_of, rdma_destroy_event_channel};
use super::event::rdma_ack_cm_event;
use super::library::{Ids, Tracked, library};
use super::multicast::Group;
use super::sys::*;
use crate::entry::*;
use crate::sys::*;
use crate::verbs::Nic;

#[repr(C)]
pub struct Handle {
    c: UnsafeCell<rdma_cm_id>,
    /// What `route.path_rec` points at.
    pub path: UnsafeCell<ibv_sa_path_rec>,
    pub id: Id,
    notes: Mutex<Notes>,
}

#[derive(Default)]
pub struct Notes {
    /// The channel is the id's own, and each call waits for its event.
    pub synchronous: bool,
    /// From the peer's request or reply.
    pub offer: Parameters,
    pub enhancement: Enhancement,
    /// The program was told `CONNECT_ERROR`, and hears no more.
    pub failed: bool,
    pub groups: Vec<Group>,
    /// For the queue pairs of a passive endpoint's requests.
    pub template: Option<ibv_qp_init_attr>,
    pub resolved: Option<AddressInfo>,
}

impl Handle {
    /// Makes an id that reports to `channel`, or with null, a synchronous one.
    ///
    /// # Safety
    /// `channel` is null or a live channel.
    pub unsafe fn create<'a>(
        channel: *mut rdma_event_channel,
        context: *mut c_void,
        ps: u32,
        qp_type: u32,
    ) -> Result<&'a Self> {
        let (space, kind) = (space_of(ps)?, kind_of(ps, qp_type)?);
        let c = rdma_cm_id { channel, context, ps, qp_type, ..Default::default() };
        // SAFETY: the channel in `c` is null or live.
        unsafe {
            Self::publish(&mut library().ids(), c, |queue| {
                Ok(library().manager()?.create_id(queue, space, kind)?)
            })
        }
    }

    /// Wraps the id that `make` gives for the channel's queue. With no channel, it gets its own.
    ///
    /// # Safety
    /// `c.channel` is null or a live channel.
    pub unsafe fn publish<'a>(
        ids: &mut Ids,
        mut c: rdma_cm_id,
        make: impl FnOnce(softrdma_device::cm::Channel) -> Result<Id>,
    ) -> Result<&'a Self> {
        let synchronous = c.channel.is_null();
        if synchronous {
            c.channel = channel::create()?;
        }
        // SAFETY: the channel is live, and only one that was made here is destroyed.
        let id = unsafe {
            queue_of(c.channel).and_then(make).inspect_err(|_| {
                if synchronous {
                    rdma_destroy_event_channel(c.channel);
                }
            })
        }?;
        let (key, notes) = (id.key(), Mutex::new(Notes { synchronous, ..Notes::default() }));
        let handle =
            Box::into_raw(Box::new(Self { c: c.into(), path: UnsafeCell::default(), id, notes }));
        handles::created(handle.addr(), "rdma_cm id");
        ids.insert(key, Tracked { handle, address: handle.addr(), unacknowledged: 0 });
        // SAFETY: it lives until `rdma_destroy_id`.
        Ok(unsafe { &*handle })
    }

    /// # Safety
    /// `id` is null, or is not destroyed during `'a`.
    pub unsafe fn from_c<'a>(id: *mut rdma_cm_id) -> Result<&'a Self> {
        // SAFETY: `id` is null or live for `'a`, and the C structure comes first.
        unsafe { input(id.cast::<Self>()) }
    }

    pub fn as_c(&self) -> *mut rdma_cm_id {
        ptr::from_ref(self).cast_mut().cast()
    }

    pub fn nic(&self) -> Nic {
        Nic::of(self.id.device())
    }

    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        lock(&self.notes)
    }

    /// Acknowledges the event that a synchronous call left in the id.
    pub fn discard_event(&self) {
        let event = get!(self.event);
        set!(self.event = ptr::null_mut());
        if !event.is_null() {
            // SAFETY: the id owned the event.
            unsafe { rdma_ack_cm_event(event) };
        }
    }
}

fn space_of(ps: u32) -> Result<PortSpace> {
    match ps {
        RDMA_PS_TCP => Ok(PortSpace::Tcp),
        RDMA_PS_UDP => Ok(PortSpace::Udp),
        RDMA_PS_IB => Ok(PortSpace::InfiniBand),
        RDMA_PS_IPOIB => Ok(PortSpace::Ipoib),
        _ => Err(Errno::INVALID.because("there is no such port space")),
    }
}

/// Only InfiniBand's own port space leaves a choice.
fn kind_of(ps: u32, qp_type: u32) -> Result<QpKind> {
    match (ps, qp_type) {
        (RDMA_PS_TCP, _) | (RDMA_PS_IB, IBV_QPT_RC) => Ok(QpKind::Rc),
        (RDMA_PS_UDP | RDMA_PS_IPOIB, _) | (_, IBV_QPT_UD) => Ok(QpKind::Ud),
        (_, IBV_QPT_UC) => Ok(QpKind::Uc),
        (_, IBV_QPT_XRC_SEND) => Ok(QpKind::XrcSend),
        (_, IBV_QPT_XRC_RECV) => Ok(QpKind::XrcReceive),
        _ => Err(Errno::INVALID.because("the type of queue pair does not suit an id")),
    }
}

/// Runs an entry point's `work` on an id. Gives 0, or -1 with `errno`.
///
/// # Safety
/// `id` is null or live.
pub unsafe fn with_id(id: *mut rdma_cm_id, work: impl FnOnce(&Handle) -> Result<()>) -> c_int {
    // SAFETY: `id` is null or live.
    unsafe { with_id_as(std::any::type_name_of_val(&work), id, work) }
}

/// # Safety
/// As for [`with_id`].
pub unsafe fn with_id_as(
    call: &'static str,
    id: *mut rdma_cm_id,
    work: impl FnOnce(&Handle) -> Result<()>,
) -> c_int {
    // SAFETY: `id` is null or live.
    minus_one(guarded_as(call, || work(unsafe { Handle::from_c(id) }?)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_create_id(
    channel: *mut rdma_event_channel,
    id: *mut *mut rdma_cm_id,
    context: *mut c_void,
    ps: u32,
) -> c_int {
    let qp_type = if matches!(ps, RDMA_PS_UDP | RDMA_PS_IPOIB) { IBV_QPT_UD } else { IBV_QPT_RC };
    // SAFETY: `channel` is null or live, and `id` is null or writable.
    minus_one_or_zero(|| unsafe {
        Errno::INVALID.unless(!id.is_null(), NULL)?;
        output(id, Handle::create(channel, context, ps, qp_type)?.as_c())
    })
}

/// Waits until the id's events are acknowledged.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_destroy_id(id: *mut rdma_cm_id) -> c_int {
    minus_one_or_zero(|| {
        // SAFETY: `id` is null or live.
        let handle = unsafe { Handle::from_c(id) }?;
        let (key, channel, synchronous) =
            (handle.id.key(), get!(handle.channel), handle.notes().synchronous);
        // A forked child may have an id of its own under an inherited one's key.
        let mut ids = library().ids();
        let tracked = ids.get_mut(&key).filter(|tracked| ptr::eq(tracked.handle, handle));
        let owned = std::mem::take(
            &mut tracked
                .ok_or_else(|| {
                    Errno(libc::EACCES).because("the id belongs to this process's parent")
                })?
                .handle,
        );
        drop(ids);
        handle.discard_event();
        if !library().await_acknowledgements(handle) {
            return Ok(());
        }
        handles::forget(id.addr());
        library().ids().remove(&key);
        // SAFETY: nothing names the handle any more, and a synchronous id's channel is its own.
        unsafe {
            drop(Box::from_raw(owned.cast_mut()));
            if synchronous {
                rdma_destroy_event_channel(channel);
            }
        }
        library().rest_if_idle(None);
        Ok(())
    })
}

/// Waits until the events that the id got on its old channel are acknowledged.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_migrate_id(
    id: *mut rdma_cm_id,
    channel: *mut rdma_event_channel,
) -> c_int {
    let migrate = |handle: &Handle| {
        let (old, was_synchronous) = (get!(handle.channel), handle.notes().synchronous);
        Errno::INVALID
            .unless(!(was_synchronous && channel.is_null()), "the id is synchronous already")?;
        let new = if channel.is_null() { channel::create()? } else { channel };
        // SAFETY: `new` is the program's live channel, or was just made.
        let queue = unsafe { queue_of(new) }?;
        let ids = library().ids();
        handle.id.migrate(&queue)?;
        handle.notes().synchronous = channel.is_null();
        set!(handle.channel = new);
        drop(ids);
        if was_synchronous {
            handle.discard_event();
            // SAFETY: it was the id's own.
            unsafe { rdma_destroy_event_channel(old) };
        }
        library().await_acknowledgements(handle);
        Ok(())
    };
    // SAFETY: `id` is null or live.
    unsafe { with_id(id, migrate) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_set_option(
    id: *mut rdma_cm_id,
    level: c_int,
    name: c_int,
    value: *const u8,
    length: usize,
) -> c_int {
    let set = |handle: &Handle| {
        // SAFETY: `value` is null, or readable for `length` bytes.
        let value = unsafe { array(value, length) }
            .ok_or_else(|| Errno(libc::EFAULT).because("the value is null"))?;
        let byte = || {
            value
                .try_into()
                .map(u8::from_ne_bytes)
                .map_err(|_| Errno::INVALID.because("the option takes one byte"))
        };
        let flag = || {
            value
                .try_into()
                .map(|int| c_int::from_ne_bytes(int) != 0)
                .map_err(|_| Errno::INVALID.because("the option takes an int"))
        };
        Ok(handle.id.set_option(match (level, name) {
            (RDMA_OPTION_ID, RDMA_OPTION_ID_TOS) => IdOption::TrafficClass(byte()?),
            (RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR) => IdOption::ReuseAddress(flag()?),
            (RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY) => IdOption::OneFamily(flag()?),
            (RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT) => IdOption::AckTimeout(Timeout(byte()?)),
            (RDMA_OPTION_IB, RDMA_OPTION_IB_PATH) => {
                return Err(Errno::UNSUPPORTED.because("paths cannot be set"));
            }
            _ => return Err(Errno(libc::ENOSYS).because("there is no such option")),
        })?)
    };
    // SAFETY: `id` is null or live.
    unsafe { with_id(id, set) }
}
