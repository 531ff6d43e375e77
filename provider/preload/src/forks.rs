//! Tells libibverbs that a fork needs no protection, unless there are real devices to ask about.
//!
//! It would otherwise keep registered memory from the child, for the sake of a NIC that has pinned
//! those pages. A kernel says that there is no need over `NETLINK_RDMA`, which we refuse.

use std::ffi::{c_int, c_void};

use crate::next::{Next, c_name};
use crate::{hooks, netlink, paths};

const IBV_FORK_UNNEEDED: c_int = 2;

macro_rules! answered {
    ($(fn $name:ident($($arg:ident: $type:ty),*) = $answer:expr;)*) => {
        hooks! {$(
            fn $name($($arg: $type),*) -> c_int = {
                static HIDDEN: Next<unsafe extern "C-unwind" fn($($type),*) -> c_int> =
                    Next::new(c_name(concat!(stringify!($name), "\0")));
                let hidden = paths::is_beside().then(|| HIDDEN.get()).flatten();
                hidden.map_or($answer, |hidden| netlink::allowed(|| hidden($($arg),*)))
            };
        )*}
    };
}

// libibverbs also calls these itself: the first for `RDMAV_FORK_SAFE`, and the last two for each
// region, which covers a program that has found the first with `dlsym`.
answered! {
    fn ibv_fork_init() = 0;
    fn ibv_is_fork_initialized() = IBV_FORK_UNNEEDED;
    fn ibv_dontfork_range(start: *mut c_void, len: usize) = 0;
    fn ibv_dofork_range(start: *mut c_void, len: usize) = 0;
}
