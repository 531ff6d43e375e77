//! Warns the provider before the program gives up the privilege that our own TCP needs to start.

use std::ffi::{c_int, c_void};

use libc::uid_t;

use crate::next::{Next, c_name};
use crate::{devices, fail, hooks};

macro_rules! announced {
    ($(fn $name:ident($($arg:ident: $type:ty),*);)*) => {
        #[allow(non_upper_case_globals)]
        mod hidden {
            use super::*;
            $(pub(super) static $name: Next<unsafe extern "C" fn($($type),*) -> c_int> =
                Next::new(c_name(concat!(stringify!($name), "\0")));)*
        }

        pub(crate) fn look_up_all() {
            $(hidden::$name.get();)*
        }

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
