//! The RDMA programs that people have, unmodified, between namespaces.

mod ceph;
mod fio;
mod frameworks;
mod iser;
mod libfabric;
mod loaders;
mod mpi;
mod perftest;
mod pingpongs;
mod qperf;
mod rdmacm;
mod releases;
mod rspreload;
mod support;
mod ucx;
