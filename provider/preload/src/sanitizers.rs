//! Lets a program that was built with AddressSanitizer start.

use std::ffi::c_char;

/// GCC's runtime aborts unless it is the first library, for fear of one that replaces `malloc`. We
/// replace none of that, and pass each hooked call on to it.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
