//! Address handles.

use std::ffi::c_int;

use engine::{Destination, ObjectKind, QpNumber};

use crate::abi::device::ibv_pd;
use crate::abi::queues::{Ud, ibv_ah, ibv_ah_attr};
use crate::boundary::{Result, require};
use crate::call::call;
use crate::context::Context;
use crate::gids;
use crate::memory::Pd;
use crate::object::Object;
use crate::query::PORT;

type Ah = Object<ibv_ah, engine::Ah>;

/// # Safety
/// The handle is live or null.
pub(crate) unsafe fn destination(Ud { ah, remote_qpn, remote_qkey }: Ud) -> Result<Destination> {
    // SAFETY: by the contract above.
    let address = unsafe { Ah::get(ah) }?.address();
    Ok(Destination { address, number: QpNumber(remote_qpn & 0xff_ffff), qkey: remote_qkey })
}

pub(crate) unsafe extern "C" fn create_ah(
    pd: *mut ibv_pd,
    attr: *const ibv_ah_attr,
) -> *mut ibv_ah {
    // SAFETY: the verb's contract. A domain's context outlives it.
    unsafe {
        call!(CreateAh, "{}, {}", Pd::name(pd), gids::describe(&*attr)).pointer(|| {
            require((*attr).port_num == PORT, "the device has only port 1")?;
            let handle = engine::Ah::new(Pd::get(pd)?, gids::address_vector(&*attr)?);
            let context = (*pd).context;
            let ah = Ah::create(ibv_ah { context, pd, handle: 0 }, handle);
            Ok(Context::get(context).adopt(ObjectKind::Address, ah, destroy_ah))
        })
    }
}

pub(crate) unsafe extern "C" fn destroy_ah(ah: *mut ibv_ah) -> c_int {
    // SAFETY: the verb's contract.
    unsafe { call!(DestroyAh, "{}", Ah::name(ah)).status(|| Ah::destroy(ah, |_| Ok(()))) }
}
