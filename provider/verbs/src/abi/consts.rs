//! The values of C's enums and flags.

/// Declares constants, and lists them under a name for the tests.
macro_rules! c_consts {
    ($list:ident => $($name:ident: $type:ty = $value:expr;)*) => {
        $(pub(crate) const $name: $type = $value;)*

        #[cfg(test)]
        pub(super) const $list: &[(&str, u64)] = &[$((stringify!($name), $name as u64)),*];
    };
}

c_consts! {
    VALUES =>

    // Device capabilities.
    IBV_DEVICE_SYS_IMAGE_GUID: u32 = 1 << 11;
    IBV_DEVICE_RC_RNR_NAK_GEN: u32 = 1 << 12;
    IBV_DEVICE_SRQ_RESIZE: u32 = 1 << 13;
    IBV_DEVICE_MEM_WINDOW: u32 = 1 << 17;
    IBV_DEVICE_MEM_WINDOW_TYPE_2B: u32 = 1 << 24;
    IBV_ATOMIC_HCA: u32 = 1;

    // Ports.
    IBV_PORT_ACTIVE: u32 = 4;
    IBV_PORT_CM_SUP: u32 = 1 << 16;
    IBV_PORT_IP_BASED_GIDS: u32 = 1 << 26;
    IBV_QPF_GRH_REQUIRED: u8 = 1;
    IBV_MTU_1024: u32 = 3;
    IBV_MTU_4096: u32 = 5;
    IBV_LINK_LAYER_ETHERNET: u8 = 2;

    // Asynchronous events.
    IBV_EVENT_CQ_ERR: u32 = 0;
    IBV_EVENT_QP_FATAL: u32 = 1;
    IBV_EVENT_QP_REQ_ERR: u32 = 2;
    IBV_EVENT_QP_ACCESS_ERR: u32 = 3;
    IBV_EVENT_SRQ_LIMIT_REACHED: u32 = 15;
    IBV_EVENT_QP_LAST_WQE_REACHED: u32 = 16;

    // Memory.
    IBV_ACCESS_HUGETLB: u32 = 1 << 7;
    IBV_ACCESS_OPTIONAL_FIRST: u32 = 1 << 20;
    IBV_REREG_MR_CHANGE_TRANSLATION: u32 = 1;
    IBV_REREG_MR_CHANGE_PD: u32 = 2;
    IBV_REREG_MR_CHANGE_ACCESS: u32 = 4;
    IBV_ODP_SUPPORT: u64 = 1;
    IBV_ODP_SUPPORT_IMPLICIT: u64 = 2;
    IBV_ODP_SUPPORT_SEND: u32 = 1;
    IBV_ODP_SUPPORT_RECV: u32 = 2;
    IBV_ODP_SUPPORT_WRITE: u32 = 4;
    IBV_ODP_SUPPORT_READ: u32 = 8;
    IBV_ODP_SUPPORT_ATOMIC: u32 = 16;
    IBV_ODP_SUPPORT_SRQ_RECV: u32 = 32;
    IBV_MW_TYPE_1: u32 = 1;
    IBV_MW_TYPE_2: u32 = 2;

    // Completion queues.
    IBV_WC_STANDARD_FLAGS: u64 = 0x7f;
    IBV_CQ_INIT_ATTR_MASK_FLAGS: u32 = 1;
    IBV_CREATE_CQ_ATTR_SINGLE_THREADED: u32 = 1;

    // Completion statuses.
    IBV_WC_SUCCESS: u32 = 0;
    IBV_WC_LOC_LEN_ERR: u32 = 1;
    IBV_WC_LOC_PROT_ERR: u32 = 4;
    IBV_WC_WR_FLUSH_ERR: u32 = 5;
    IBV_WC_MW_BIND_ERR: u32 = 6;
    IBV_WC_BAD_RESP_ERR: u32 = 7;
    IBV_WC_REM_INV_REQ_ERR: u32 = 9;
    IBV_WC_REM_ACCESS_ERR: u32 = 10;
    IBV_WC_REM_OP_ERR: u32 = 11;
    IBV_WC_RETRY_EXC_ERR: u32 = 12;
    IBV_WC_RNR_RETRY_EXC_ERR: u32 = 13;

    // Completion opcodes and flags.
    IBV_WC_SEND: u32 = 0;
    IBV_WC_RDMA_WRITE: u32 = 1;
    IBV_WC_RDMA_READ: u32 = 2;
    IBV_WC_COMP_SWAP: u32 = 3;
    IBV_WC_FETCH_ADD: u32 = 4;
    IBV_WC_BIND_MW: u32 = 5;
    IBV_WC_LOCAL_INV: u32 = 6;
    IBV_WC_RECV: u32 = 128;
    IBV_WC_RECV_RDMA_WITH_IMM: u32 = 129;
    IBV_WC_GRH: u32 = 1;
    IBV_WC_WITH_IMM: u32 = 2;
    IBV_WC_WITH_INV: u32 = 8;

    // Shared receive queues.
    IBV_SRQ_MAX_WR: u32 = 1;
    IBV_SRQ_LIMIT: u32 = 2;

    // Creating queue pairs.
    IBV_QPT_RC: u32 = 2;
    IBV_QPT_UD: u32 = 4;
    IBV_QP_INIT_ATTR_PD: u32 = 1;
    IBV_QP_INIT_ATTR_CREATE_FLAGS: u32 = 1 << 2;
    IBV_QP_INIT_ATTR_SEND_OPS_FLAGS: u32 = 1 << 6;
    IBV_QP_EX_WITH_RDMA_WRITE: u64 = 1;
    IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM: u64 = 1 << 1;
    IBV_QP_EX_WITH_SEND: u64 = 1 << 2;
    IBV_QP_EX_WITH_SEND_WITH_IMM: u64 = 1 << 3;
    IBV_QP_EX_WITH_RDMA_READ: u64 = 1 << 4;
    IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP: u64 = 1 << 5;
    IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD: u64 = 1 << 6;
    IBV_QP_EX_WITH_LOCAL_INV: u64 = 1 << 7;
    IBV_QP_EX_WITH_BIND_MW: u64 = 1 << 8;
    IBV_QP_EX_WITH_SEND_WITH_INV: u64 = 1 << 9;

    // Modifying queue pairs.
    IBV_QP_STATE: u32 = 1;
    IBV_QP_ACCESS_FLAGS: u32 = 1 << 3;
    IBV_QP_PKEY_INDEX: u32 = 1 << 4;
    IBV_QP_PORT: u32 = 1 << 5;
    IBV_QP_QKEY: u32 = 1 << 6;
    IBV_QP_AV: u32 = 1 << 7;
    IBV_QP_PATH_MTU: u32 = 1 << 8;
    IBV_QP_TIMEOUT: u32 = 1 << 9;
    IBV_QP_RETRY_CNT: u32 = 1 << 10;
    IBV_QP_RNR_RETRY: u32 = 1 << 11;
    IBV_QP_RQ_PSN: u32 = 1 << 12;
    IBV_QP_MAX_QP_RD_ATOMIC: u32 = 1 << 13;
    IBV_QP_MIN_RNR_TIMER: u32 = 1 << 15;
    IBV_QP_SQ_PSN: u32 = 1 << 16;
    IBV_QP_MAX_DEST_RD_ATOMIC: u32 = 1 << 17;
    IBV_QP_CAP: u32 = 1 << 19;
    IBV_QP_DEST_QPN: u32 = 1 << 20;
    IBV_QPS_RESET: u32 = 0;
    IBV_QPS_INIT: u32 = 1;
    IBV_QPS_RTR: u32 = 2;
    IBV_QPS_RTS: u32 = 3;
    IBV_QPS_SQD: u32 = 4;
    IBV_QPS_ERR: u32 = 6;

    // Work requests.
    IBV_WR_RDMA_WRITE: u32 = 0;
    IBV_WR_RDMA_WRITE_WITH_IMM: u32 = 1;
    IBV_WR_SEND: u32 = 2;
    IBV_WR_SEND_WITH_IMM: u32 = 3;
    IBV_WR_RDMA_READ: u32 = 4;
    IBV_WR_ATOMIC_CMP_AND_SWP: u32 = 5;
    IBV_WR_ATOMIC_FETCH_AND_ADD: u32 = 6;
    IBV_WR_LOCAL_INV: u32 = 7;
    IBV_WR_BIND_MW: u32 = 8;
    IBV_WR_SEND_WITH_INV: u32 = 9;
    IBV_WR_TSO: u32 = 10;
    IBV_SEND_INLINE: u32 = 8;

    // The kernel's commands.
    IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL: u32 = 17;
    RDMA_USER_CM_CMD_CREATE_ID: u32 = 0;
    RDMA_USER_CM_CMD_DESTROY_ID: u32 = 1;
    RDMA_USER_CM_CMD_BIND_IP: u32 = 2;
    RDMA_USER_CM_CMD_RESOLVE_IP: u32 = 3;
    RDMA_USER_CM_CMD_RESOLVE_ROUTE: u32 = 4;
    RDMA_USER_CM_CMD_QUERY_ROUTE: u32 = 5;
    RDMA_USER_CM_CMD_CONNECT: u32 = 6;
    RDMA_USER_CM_CMD_LISTEN: u32 = 7;
    RDMA_USER_CM_CMD_ACCEPT: u32 = 8;
    RDMA_USER_CM_CMD_REJECT: u32 = 9;
    RDMA_USER_CM_CMD_DISCONNECT: u32 = 10;
    RDMA_USER_CM_CMD_INIT_QP_ATTR: u32 = 11;
    RDMA_USER_CM_CMD_GET_EVENT: u32 = 12;
    RDMA_USER_CM_CMD_SET_OPTION: u32 = 14;
    RDMA_USER_CM_CMD_NOTIFY: u32 = 15;
    RDMA_USER_CM_CMD_MIGRATE_ID: u32 = 18;

    // The connection manager.
    RDMA_PS_TCP: u16 = 0x106;
    RDMA_PS_IB: u16 = 0x13f;
    RDMA_OPTION_ID: u32 = 0;
    RDMA_OPTION_ID_TOS: u32 = 0;
    RDMA_OPTION_ID_REUSEADDR: u32 = 1;
    RDMA_OPTION_ID_AFONLY: u32 = 2;
    RDMA_OPTION_ID_ACK_TIMEOUT: u32 = 3;
    RDMA_CM_EVENT_ADDR_RESOLVED: u32 = 0;
    RDMA_CM_EVENT_ADDR_ERROR: u32 = 1;
    RDMA_CM_EVENT_ROUTE_RESOLVED: u32 = 2;
    RDMA_CM_EVENT_CONNECT_REQUEST: u32 = 4;
    RDMA_CM_EVENT_CONNECT_RESPONSE: u32 = 5;
    RDMA_CM_EVENT_CONNECT_ERROR: u32 = 6;
    RDMA_CM_EVENT_UNREACHABLE: u32 = 7;
    RDMA_CM_EVENT_REJECTED: u32 = 8;
    RDMA_CM_EVENT_ESTABLISHED: u32 = 9;
    RDMA_CM_EVENT_DISCONNECTED: u32 = 10;
    RDMA_CM_EVENT_ADDR_CHANGE: u32 = 14;
}

// Newer than the headers of some systems that we build on.
c_consts! {
    RECENT_VALUES =>

    IBV_WR_ATOMIC_WRITE: u32 = 15;
    IBV_REG_MR_MASK_IOVA: u64 = 1;
    IBV_REG_MR_MASK_ADDR: u64 = 2;
    RDMA_CM_EVENT_USER: u32 = 18;
    RDMA_CM_EVENT_INTERNAL: u32 = 19;
}
pub(crate) const RDMA_USER_CM_CMD_WRITE_CM_EVENT: u32 = 24;
