//! The kernel's command ABI for the connection manager, from `rdma/rdma_user_cm.h`.
//!
//! A command lists its fields up to the last that we read, since releases add more at the end.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::c_structs;

/// Room for a `sockaddr_in` or a `sockaddr_in6`.
pub(crate) type Sockaddr = [u32; 7];

c_structs! {
    #[derive(FromBytes)]
    struct rdma_ucm_cmd_hdr {
        cmd: u32,
        r#in: u16,
        out: u16,
    }

    #[derive(FromBytes)]
    struct rdma_ucm_create_id {
        uid: u64,
        response: u64,
        ps: u16,
        qp_type: u8,
    }

    #[derive(FromBytes)]
    struct rdma_ucm_destroy_id {
        response: u64,
        id: u32,
    }

    #[derive(FromBytes)]
    struct rdma_ucm_bind_ip {
        response: u64,
        addr: Sockaddr,
        id: u32,
    }

    #[derive(FromBytes)]
    struct rdma_ucm_resolve_ip {
        src_addr: Sockaddr,
        dst_addr: Sockaddr,
        id: u32,
        timeout_ms: u32,
    }

    #[derive(FromBytes)]
    struct rdma_ucm_resolve_route {
        id: u32,
    }

    #[derive(FromBytes)]
    struct rdma_ucm_query {
        response: u64,
        id: u32,
    }

    #[derive(IntoBytes, Immutable)]
    struct rdma_ucm_query_route_resp {
        node_guid: u64,
        ib_route: [ib_user_path_rec; 2],
        src_addr: Sockaddr,
        dst_addr: Sockaddr,
        num_paths: u32,
        port_num: u8,
        reserved: [u8; 3],
        ibdev_index: u32,
        reserved1: u32,
    }

    #[derive(IntoBytes, Immutable)]
    struct ib_user_path_rec {
        dgid: [u8; 16],
        sgid: [u8; 16],
        _infiniband: [u32; 3],
        reversible: u32,
        mtu: u32,
        pkey: u16,
        hop_limit: u8,
        traffic_class: u8,
        numb_path: u8,
        _selectors: [u8; 7],
    }

    #[derive(FromBytes, IntoBytes, Immutable)]
    struct rdma_ucm_conn_param {
        qp_num: u32,
        qkey: u32,
        private_data: [u8; 256],
        private_data_len: u8,
        srq: u8,
        responder_resources: u8,
        initiator_depth: u8,
        flow_control: u8,
        retry_count: u8,
        rnr_retry_count: u8,
        valid: u8,
    }

    #[derive(FromBytes)]
    struct rdma_ucm_connect {
        conn_param: rdma_ucm_conn_param,
        id: u32,
    }

    #[derive(FromBytes)]
    struct rdma_ucm_listen {
        id: u32,
        backlog: u32,
    }

    #[derive(FromBytes)]
    struct rdma_ucm_accept {
        uid: u64,
        conn_param: rdma_ucm_conn_param,
        id: u32,
    }

    #[derive(FromBytes)]
    struct rdma_ucm_reject {
        id: u32,
        private_data_len: u8,
        reason: u8,
        reserved: [u8; 2],
        private_data: [u8; 256],
    }

    #[derive(FromBytes)]
    struct rdma_ucm_disconnect {
        id: u32,
    }

    #[derive(FromBytes)]
    struct rdma_ucm_init_qp_attr {
        response: u64,
        id: u32,
        qp_state: u32,
    }

    #[derive(IntoBytes, Immutable)]
    struct ib_uverbs_global_route {
        dgid: [u8; 16],
        flow_label: u32,
        sgid_index: u8,
        hop_limit: u8,
        traffic_class: u8,
        reserved: u8,
    }

    #[derive(IntoBytes, Immutable)]
    struct ib_uverbs_ah_attr {
        grh: ib_uverbs_global_route,
        _infiniband: [u8; 5],
        is_global: u8,
        port_num: u8,
        reserved: u8,
    }

    #[derive(IntoBytes, Immutable)]
    struct ib_uverbs_qp_attr {
        qp_attr_mask: u32,
        qp_state: u32,
        cur_qp_state: u32,
        path_mtu: u32,
        _infiniband: [u32; 5],
        qp_access_flags: u32,
        ah_attr: ib_uverbs_ah_attr,
        _limits: [u8; 61],
        port_num: u8,
        _timers: [u8; 10],
    }

    #[derive(FromBytes)]
    struct rdma_ucm_notify {
        id: u32,
    }

    #[derive(FromBytes)]
    struct rdma_ucm_get_event {
        response: u64,
    }

    /// `param` is a union, whose largest member is for datagrams.
    #[derive(IntoBytes, Immutable)]
    struct rdma_ucm_event_resp {
        uid: u64,
        id: u32,
        event: u32,
        status: i32,
        param: rdma_ucm_conn_param,
        _datagram_and_ece: [u8; 44],
    }

    #[derive(FromBytes)]
    struct rdma_ucm_set_option {
        optval: u64,
        id: u32,
        level: u32,
        optname: u32,
        optlen: u32,
    }

    #[derive(FromBytes)]
    struct rdma_ucm_migrate_id {
        response: u64,
        id: u32,
        fd: i32,
    }
}

/// Newer than the headers of some systems that we build on.
#[repr(C)]
#[derive(FromBytes)]
pub(crate) struct rdma_ucm_write_cm_event {
    pub(crate) id: u32,
    reserved: u32,
    pub(crate) event: u32,
    pub(crate) status: i32,
    pub(crate) arg: [u8; 8],
}
