//! The names that rdma-core gives to calls and to the statuses of completions.

use std::fmt;

/// Declares an enum whose variants display as their C names.
macro_rules! named {
    ($(#[$doc:meta])* $type:ident { $($variant:ident $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $type {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl $type {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl fmt::Display for $type {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str(match self { $(Self::$variant => $name,)* })
            }
        }
    };
}

named! {
    /// A call of libibverbs or librdmacm that reaches the device.
    Verb {
        OpenDevice "ibv_open_device",
        CloseDevice "ibv_close_device",
        QueryDevice "ibv_query_device",
        QueryPort "ibv_query_port",
        AllocPd "ibv_alloc_pd",
        DeallocPd "ibv_dealloc_pd",
        RegMr "ibv_reg_mr",
        ReregMr "ibv_rereg_mr",
        DeregMr "ibv_dereg_mr",
        AllocMw "ibv_alloc_mw",
        DeallocMw "ibv_dealloc_mw",
        CreateAh "ibv_create_ah",
        DestroyAh "ibv_destroy_ah",
        CreateCompChannel "ibv_create_comp_channel",
        CreateCq "ibv_create_cq",
        ResizeCq "ibv_resize_cq",
        DestroyCq "ibv_destroy_cq",
        PollCq "ibv_poll_cq",
        StartPoll "ibv_start_poll",
        NextPoll "ibv_next_poll",
        ReqNotifyCq "ibv_req_notify_cq",
        GetCqEvent "ibv_get_cq_event",
        GetAsyncEvent "ibv_get_async_event",
        CreateSrq "ibv_create_srq",
        ModifySrq "ibv_modify_srq",
        QuerySrq "ibv_query_srq",
        DestroySrq "ibv_destroy_srq",
        PostSrqRecv "ibv_post_srq_recv",
        CreateQp "ibv_create_qp",
        ModifyQp "ibv_modify_qp",
        QueryQp "ibv_query_qp",
        DestroyQp "ibv_destroy_qp",
        PostSend "ibv_post_send",
        PostRecv "ibv_post_recv",
        WrComplete "ibv_wr_complete",
        CreateEventChannel "rdma_create_event_channel",
        CreateId "rdma_create_id",
        DestroyId "rdma_destroy_id",
        MigrateId "rdma_migrate_id",
        SetOption "rdma_set_option",
        BindAddr "rdma_bind_addr",
        ResolveAddr "rdma_resolve_addr",
        ResolveRoute "rdma_resolve_route",
        QueryRoute "rdma_query_route",
        InitQpAttr "rdma_init_qp_attr",
        Listen "rdma_listen",
        Connect "rdma_connect",
        Accept "rdma_accept",
        Reject "rdma_reject",
        Disconnect "rdma_disconnect",
        Notify "rdma_notify",
        GetCmEvent "rdma_get_cm_event",
        WriteCmEvent "rdma_write_cm_event",
    }
}

named! {
    /// The status of a completion that is no success.
    WcError {
        LocLen "IBV_WC_LOC_LEN_ERR",
        LocProt "IBV_WC_LOC_PROT_ERR",
        WrFlush "IBV_WC_WR_FLUSH_ERR",
        MwBind "IBV_WC_MW_BIND_ERR",
        BadResp "IBV_WC_BAD_RESP_ERR",
        RemInvReq "IBV_WC_REM_INV_REQ_ERR",
        RemAccess "IBV_WC_REM_ACCESS_ERR",
        RemOp "IBV_WC_REM_OP_ERR",
        RetryExc "IBV_WC_RETRY_EXC_ERR",
        RnrRetryExc "IBV_WC_RNR_RETRY_EXC_ERR",
    }
}
