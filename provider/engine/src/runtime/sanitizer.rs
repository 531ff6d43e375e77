//! Hides our accesses to memory from ThreadSanitizer, as a NIC's and a kernel's are hidden.
//!
//! It sees our calls of `memcpy` and `malloc`, but not the locks around them.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::LazyLock;

/// It takes a file name and a line, for its own debugging.
type Annotation = unsafe extern "C" fn(*const c_char, c_int);

/// What begins and what ends the ignoring, which covers reads too.
static ANNOTATIONS: LazyLock<Option<[Annotation; 2]>> = LazyLock::new(|| {
    // SAFETY: the names are C strings, and the functions have that prototype.
    let find = |name: &CStr| unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        // The program must not find our failure there.
        libc::dlerror();
        std::mem::transmute::<*mut c_void, Option<Annotation>>(address)
    };
    find(c"__tsan_init")?;
    Some([find(c"AnnotateIgnoreWritesBegin")?, find(c"AnnotateIgnoreWritesEnd")?])
});

/// Runs `work`, which must not unwind, out of the sanitizer's sight if the process has it.
#[inline]
pub(crate) fn unobserved<T>(work: impl FnOnce() -> T) -> T {
    let annotations = *ANNOTATIONS;
    // SAFETY: the calls come in pairs.
    let annotate = |which: usize| annotations.map(|it| unsafe { it[which](c"uwarp".as_ptr(), 0) });
    annotate(0);
    let outcome = work();
    annotate(1);
    outcome
}
