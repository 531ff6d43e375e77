//! What the device and its one port report about themselves.

use std::ffi::{c_char, c_int};

use engine::limits;

use crate::abi::Zeroed;
use crate::abi::consts::*;
use crate::abi::device::{
    ibv_context, ibv_device_attr, ibv_device_attr_ex, ibv_odp_caps, ibv_port_attr,
};
use crate::boundary::require;
use crate::call::call;

pub(crate) const PORT: u8 = 1;

/// For objects that only memory limits.
const UNLIMITED: u32 = i32::MAX as u32;

fn device() -> ibv_device_attr {
    let mut fw_ver = [0; 64];
    for (to, from) in fw_ver.iter_mut().zip(env!("CARGO_PKG_VERSION").bytes()) {
        *to = from as c_char;
    }
    let (depth, sges, reads) =
        (limits::QUEUE_DEPTH as u32, limits::SGES as u32, u32::from(limits::READ_DEPTH));
    ibv_device_attr {
        fw_ver,
        node_guid: control::NODE_GUID.to_be(),
        sys_image_guid: control::NODE_GUID.to_be(),
        // A vendor's id is the start of its GUIDs, and ours is from the range that nobody owns.
        vendor_id: (control::NODE_GUID >> 40) as u32,
        max_mr_size: u64::MAX,
        page_size_cap: !0xfff,
        device_cap_flags: IBV_DEVICE_SYS_IMAGE_GUID
            | IBV_DEVICE_RC_RNR_NAK_GEN
            | IBV_DEVICE_SRQ_RESIZE
            | IBV_DEVICE_MEM_WINDOW
            | IBV_DEVICE_MEM_WINDOW_TYPE_2B,
        max_qp: limits::QUEUE_PAIRS as u32,
        max_qp_wr: depth,
        max_sge: sges,
        max_sge_rd: sges,
        max_cq: UNLIMITED,
        max_cqe: limits::CQ_DEPTH as u32,
        max_mr: limits::KEYS as u32,
        max_mw: limits::KEYS as u32,
        max_pd: UNLIMITED,
        max_ah: UNLIMITED,
        max_qp_rd_atom: reads,
        max_qp_init_rd_atom: reads,
        max_res_rd_atom: reads * limits::QUEUE_PAIRS as u32,
        atomic_cap: IBV_ATOMIC_HCA,
        max_srq: UNLIMITED,
        max_srq_wr: depth,
        max_srq_sge: sges,
        max_pkeys: 1,
        phys_port_cnt: 1,
        ..Zeroed::zeroed()
    }
}

/// Nothing is pinned, so every operation can page on demand.
fn paging() -> ibv_odp_caps {
    let messages = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
    let rdma = IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC;
    ibv_odp_caps {
        general_caps: IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
        per_transport_caps: [messages | rdma, 0, messages],
    }
}

/// `input` is null, or points to a mask of options. `size` is that of the caller's struct.
pub(crate) unsafe extern "C" fn query_device_ex(
    _: *mut ibv_context,
    input: *const u32,
    out: *mut u8,
    size: usize,
) -> c_int {
    // SAFETY: the verb's contract.
    call!(QueryDevice).status(|| unsafe {
        require(input.as_ref().is_none_or(|&mask| mask == 0), "an unknown query option")?;
        require(size >= size_of::<ibv_device_attr>(), "no room for the attributes")?;
        let orig_attr = device();
        let device_cap_flags_ex = orig_attr.device_cap_flags.into();
        let attributes = ibv_device_attr_ex {
            orig_attr,
            odp_caps: paging(),
            device_cap_flags_ex,
            phys_port_cnt_ex: 1,
            ..Zeroed::zeroed()
        };
        out.write_bytes(0, size);
        out.copy_from_nonoverlapping(
            (&raw const attributes).cast(),
            size.min(size_of_val(&attributes)),
        );
        Ok(())
    })
}

pub(crate) unsafe extern "C" fn query_port(
    _: *mut ibv_context,
    port: u8,
    out: *mut ibv_port_attr,
) -> c_int {
    const _: () = assert!(limits::DATAGRAM == 1024);
    const LINK_UP: u8 = 5;
    const ONE_LANE: u8 = 1;
    const GBIT_25: u8 = 32;
    call!(QueryPort, "port={port}").status(|| {
        require(port == PORT, "the device has only port 1")?;
        let attributes = ibv_port_attr {
            state: IBV_PORT_ACTIVE,
            phys_state: LINK_UP,
            link_layer: IBV_LINK_LAYER_ETHERNET,
            port_cap_flags: IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
            flags: IBV_QPF_GRH_REQUIRED,
            max_msg_sz: limits::MESSAGE,
            gid_tbl_len: control::GID_TABLE_LENGTH.into(),
            pkey_tbl_len: 1,
            // The port stands for every interface. Its MTU limits only datagrams.
            max_mtu: IBV_MTU_4096,
            active_mtu: IBV_MTU_1024,
            max_vl_num: 1,
            // Programs weigh transports by this. It is about what one core moves.
            active_width: ONE_LANE,
            active_speed: GBIT_25,
            ..Zeroed::zeroed()
        };
        // SAFETY: libibverbs passes a zeroed struct of its own release, which is at least as long.
        unsafe { out.write(attributes) };
        Ok(())
    })
}
