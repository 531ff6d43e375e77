//! The provider library that libibverbs loads.
