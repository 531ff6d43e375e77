//! The C layouts that libibverbs and librdmacm share with a provider.
//!
//! They are written by hand so that building needs no headers. Types and fields keep their C
//! names, and `layout_tests` compiles a check of each against the installed headers.
#![allow(non_camel_case_types)]

pub(crate) mod consts;
pub(crate) mod device;
#[cfg(test)]
mod layout_tests;
pub(crate) mod queues;
pub(crate) mod ucma;
pub(crate) mod version;

/// A C struct for which all zero bytes are a valid value.
///
/// # Safety
/// The type holds only integers, raw pointers, optional function pointers and pthread objects.
pub(crate) unsafe trait Zeroed: Sized {
    fn zeroed() -> Self {
        // SAFETY: by the trait's contract.
        unsafe { std::mem::zeroed() }
    }
}

/// A struct's name and size, and its fields' names and offsets.
#[cfg(test)]
pub(crate) type Layout = (&'static str, usize, &'static [(&'static str, usize)]);

/// Declares C structs, and lists them in `LAYOUTS` for the tests.
macro_rules! c_structs {
    ($($(#[$meta:meta])* struct $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty,)* })*) => {
        $(
            $(#[$meta])*
            #[repr(C)]
            pub(crate) struct $name { $($(#[$doc])* pub(crate) $field: $type,)* }

            // SAFETY: C structs hold only the kinds of field that the trait allows.
            unsafe impl $crate::abi::Zeroed for $name {}
        )*

        #[cfg(test)]
        pub(super) const LAYOUTS: &[$crate::abi::Layout] = &[$((
            stringify!($name),
            size_of::<$name>(),
            &[$((stringify!($field), std::mem::offset_of!($name, $field))),*],
        )),*];
    };
}
use c_structs;
