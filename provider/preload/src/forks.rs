//! Tells libibverbs that a fork needs no protection.
//!
//! It would otherwise keep registered memory from the child, for the sake of a NIC that has pinned
//! those pages. A kernel says that there is no need over `NETLINK_RDMA`, which we refuse.

use std::ffi::{c_int, c_void};

use crate::hooks;

const IBV_FORK_UNNEEDED: c_int = 2;

// libibverbs also calls these itself: the first for `RDMAV_FORK_SAFE`, and the last two for each
// region, which covers a program that has found the first with `dlsym`.
hooks! {
    fn ibv_fork_init() -> c_int = 0;
    fn ibv_is_fork_initialized() -> c_int = IBV_FORK_UNNEEDED;
    fn ibv_dontfork_range(_start: *mut c_void, _len: usize) -> c_int = 0;
    fn ibv_dofork_range(_start: *mut c_void, _len: usize) -> c_int = 0;
}
