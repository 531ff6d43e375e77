//! The libc hooks that stand in for the kernel's RDMA device files.
