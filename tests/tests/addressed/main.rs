//! Queue pairs that are addressed by GID and number, with no connection manager.

mod bad_use;
mod datagrams;
mod hosts;
mod reliable;
mod roce;
mod shared_receives;
mod soft_roce;

/// What every test here uses.
mod prelude {
    pub(crate) use anyhow::Result;
    pub(crate) use rdma_sys::ibv_qp_state::*;
    pub(crate) use rdma_sys::ibv_wc_opcode::*;
    pub(crate) use rdma_sys::ibv_wc_status::*;
    pub(crate) use rdma_sys::ibv_wr_opcode::*;
    pub(crate) use rdma_sys::*;
    pub(crate) use uwarp_tests::client::*;
    pub(crate) use uwarp_tests::{Pair, Roles, ffi, uwarp};

    pub(crate) type Contract = (&'static str, fn() -> Result<()>);

    /// Checks each of `contracts` in this process.
    pub(crate) fn keep(contracts: &[Contract]) -> Result<()> {
        contracts.iter().try_for_each(|(name, contract)| {
            println!("{name}");
            contract()
        })
    }

    /// Waits for the next completion, and gives its id and status.
    pub(crate) fn outcome(cq: &Cq) -> Result<(u64, ibv_wc_status::Type)> {
        cq.any().map(|entry| (entry.wr_id, entry.status))
    }

    pub(crate) fn immediate(entry: &ibv_wc) -> Option<u32> {
        let has_one = entry.wc_flags & ibv_wc_flags::IBV_WC_WITH_IMM.0 != 0;
        has_one.then(|| ffi!(entry.imm_data_invalidated_rkey_union.imm_data))
    }

    /// Makes a test of each function, and lists them in `CONTRACTS` for Soft-RoCE to pass too.
    macro_rules! contracts {
        ($($name:ident,)*) => {
            pub(crate) const CONTRACTS: &[Contract] = &[$((stringify!($name), $name)),*];

            mod on_uwarp {
                $(#[test]
                fn $name() -> anyhow::Result<()> {
                    uwarp_tests::client::alone(super::$name)
                })*
            }
        };
    }
    pub(crate) use contracts;
}
