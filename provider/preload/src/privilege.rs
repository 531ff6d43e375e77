//! Warns the provider before the program gives up the privilege that our own TCP needs to start.

use std::ffi::{c_int, c_void};

use libc::uid_t;

use crate::{devices, fail, hooks, next};

macro_rules! announced {
    ($(fn $name:ident($($arg:ident: $type:ty),*);)*) => {
        next::hidden! { $(fn $name($($type),*) -> c_int;)* }

        hooks! {$(
            fn $name($($arg: $type),*) -> c_int = {
                devices::announce_loss_of_privilege();
                hidden::$name.get().map_or_else(|| fail(libc::ENOSYS), |it| it($($arg),*))
            };
        )*}
    };
}

announced! {
    fn setuid(user: uid_t);
    fn seteuid(effective: uid_t);
    fn setreuid(real: uid_t, effective: uid_t);
    fn setresuid(real: uid_t, effective: uid_t, saved: uid_t);
    fn capset(header: *mut c_void, sets: *const c_void);
}
