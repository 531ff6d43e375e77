//! libibverbs' private provider interface (`driver.h`), and how it differs between releases.

use std::ffi::{CStr, c_char, c_int, c_void};

use super::device::ibv_mr;

/// One layout of the interface.
pub(crate) struct Layout {
    /// The number in the name of `verbs_register_driver_N`.
    pub(crate) number: u32,
    /// A symbol that tells this layout from an older one of the same number.
    pub(crate) marker: Option<&'static CStr>,
    /// Where `ibv_context` sits in `verbs_context`, which grows at the front.
    pub(crate) context_offset: usize,
    /// The operations that this layout adds to the one before.
    added: &'static str,
}

/// Oldest first, for rdma-core 36, 57, 59, 62, 64 and 65.
pub(crate) const LAYOUTS: &[Layout] = &[
    Layout {
        number: 34,
        marker: None,
        context_offset: 320,
        added: "advise_mr alloc_dm alloc_mw alloc_null_mr alloc_parent_domain alloc_pd alloc_td \
            async_event attach_counters_point_flow attach_mcast bind_mw close_xrcd cq_event \
            create_ah create_counters create_cq create_cq_ex create_flow create_flow_action_esp \
            create_qp create_qp_ex create_rwq_ind_table create_srq create_srq_ex create_wq \
            dealloc_mw dealloc_pd dealloc_td dereg_mr destroy_ah destroy_counters destroy_cq \
            destroy_flow destroy_flow_action destroy_qp destroy_rwq_ind_table destroy_srq \
            destroy_wq detach_mcast free_context free_dm get_srq_num import_dm import_mr \
            import_pd modify_cq modify_flow_action_esp modify_qp modify_qp_rate_limit modify_srq \
            modify_wq open_qp open_xrcd poll_cq post_recv post_send post_srq_ops post_srq_recv \
            query_device_ex query_ece query_port query_qp query_qp_data_in_order query_rt_values \
            query_srq read_counters reg_dm_mr reg_dmabuf_mr reg_mr req_notify_cq rereg_mr \
            resize_cq set_ece unimport_dm unimport_mr unimport_pd",
    },
    Layout { number: 57, marker: None, context_offset: 320, added: "" },
    Layout {
        number: 59,
        marker: None,
        context_offset: 344,
        added: "alloc_dmah dealloc_dmah reg_mr_ex",
    },
    Layout {
        number: 59,
        marker: Some(c"ibv_query_port_speed"),
        context_offset: 352,
        added: "dm_export_dmabuf_fd query_port_speed",
    },
    Layout { number: 64, marker: None, context_offset: 368, added: "alloc_buf free_buf" },
    Layout {
        number: 65,
        marker: None,
        context_offset: 368,
        added: "create_comp_cntr destroy_comp_cntr inc_comp_cntr inc_err_comp_cntr \
            qp_attach_comp_cntr query_comp_cntr_caps read_comp_cntr read_err_comp_cntr \
            set_comp_cntr set_err_comp_cntr",
    },
];

/// The slots of `verbs_context_ops` in the last of `history`. rdma-core keeps them sorted.
pub(crate) fn slots(history: &[Layout]) -> Vec<&'static str> {
    let mut names: Vec<_> =
        history.iter().flat_map(|layout| layout.added.split_whitespace()).collect();
    names.sort_unstable();
    names
}

#[repr(C)]
pub(crate) struct verbs_device_ops {
    pub(crate) name: *const c_char,
    pub(crate) match_min_abi_version: u32,
    pub(crate) match_max_abi_version: u32,
    pub(crate) match_table: *const c_void,
    pub(crate) static_providers: *const c_void,
    pub(crate) match_device: unsafe extern "C" fn(*mut verbs_sysfs_dev) -> bool,
    pub(crate) alloc_context: unsafe extern "C" fn(*mut c_void, c_int, *mut c_void) -> *mut c_void,
    pub(crate) import_context: *const c_void,
    pub(crate) alloc_device: extern "C" fn(*const verbs_sysfs_dev) -> *mut c_void,
    pub(crate) uninit_device: unsafe extern "C" fn(*mut c_void),
}

// SAFETY: its pointers are null or point to constants.
unsafe impl Sync for verbs_device_ops {}

/// Its fields up to the driver's id.
#[repr(C)]
pub(crate) struct verbs_sysfs_dev {
    entry: [usize; 2],
    provider_data: *mut c_void,
    matched: *const c_void,
    flags: u32,
    sysfs_name: [u8; 64],
    sysfs_cdev: libc::dev_t,
    pub(crate) ibdev_name: [u8; 64],
    ibdev_path: [u8; 256],
    modalias: [u8; 512],
    node_guid: u64,
    pub(crate) driver_id: u32,
}

/// More than `verbs_device` needs (712 bytes). libibverbs fills all of it.
pub(crate) const VERBS_DEVICE_ROOM: usize = 2048;

#[repr(C)]
pub(crate) struct verbs_mr {
    pub(crate) ibv_mr: ibv_mr,
    /// Zero for ordinary memory.
    pub(crate) mr_type: u32,
    pub(crate) access: u32,
}

/// The bit of `verbs_qp.comp_mask` that lets `ibv_qp_to_qp_ex` succeed.
pub(crate) const VERBS_QP_EX: u64 = 2;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_layout_has_as_many_slots_as_its_driver_header() {
        let counts: Vec<_> =
            (0..LAYOUTS.len()).map(|last| slots(&LAYOUTS[..=last]).len()).collect();
        assert_eq!(counts, [76, 76, 79, 81, 83, 93]);
    }

    #[test]
    fn the_command_links_a_library_for_every_layout() {
        let mut numbers: Vec<_> = LAYOUTS.iter().map(|layout| layout.number).collect();
        numbers.dedup();
        assert_eq!(numbers, control::PROVIDER_ABIS);
    }
}
