//! A transfer between two processes that checks every byte of Sends, Writes and Reads.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use rdma_sys::rdma_cm_event_type::*;

use super::{Channel, End, Remote, Setup, Work, pattern};

/// The most that one message carries. Each end has a slot for Sends, and one for Writes and Reads.
pub const SLOT: usize = 1 << 19;

/// Odd sizes, from one byte to many segments.
fn size(round: u64) -> usize {
    1 + ((round.wrapping_mul(0x9e37_79b9) as usize % SLOT) >> (round % 16))
}

/// Accepts one connection at `address`, and offers the peer its memory.
pub fn accept(address: SocketAddr) -> Result<End> {
    let (listening, mut end) = (Channel::new()?, End::new(Setup::default())?);
    listening.listen(address)?;
    end.answer(&listening, &end.memory.remote(SLOT).to_bytes())?;
    Ok(end)
}

/// Connects to a process in [`accept`], and returns where its second slot is.
pub fn connect(address: SocketAddr) -> Result<(End, Remote)> {
    let mut end = End::new(Setup::default())?;
    end.dial(address, &[])?;
    let offer = end.events.expect(RDMA_CM_EVENT_ESTABLISHED)?.private_data;
    Ok((end, Remote::from_bytes(&offer)?))
}

/// Serves one [`drive`] until it disconnects, and returns the number of rounds that it checked.
pub fn serve(address: SocketAddr) -> Result<u64> {
    let end = accept(address)?;
    for round in 0.. {
        end.qp.receive(round, &[end.memory.sge(0..SLOT)])?;
        let arrival = end.received.any()?;
        if arrival.status == rdma_sys::ibv_wc_status::IBV_WC_WR_FLUSH_ERR {
            return end.events.expect(RDMA_CM_EVENT_DISCONNECTED).map(|_| round);
        }
        let len = size(round);
        ensure!(arrival.status == 0 && arrival.byte_len as usize == len, "round {round} failed");
        ensure!(end.memory.read(0..len) == pattern(round, len), "Send {round} is corrupt");
    }
    unreachable!("the rounds do not run out")
}

/// Writes, reads back and sends a new pattern for as long as `more` says, given the round.
pub fn drive(address: SocketAddr, mut more: impl FnMut(u64) -> bool) -> Result<()> {
    let (end, remote) = connect(address)?;
    for round in (0..).take_while(|&round| more(round)) {
        let len = size(round);
        let bytes = pattern(round, len);
        end.memory.write(0, &bytes);
        end.qp.post(Work::write(&[end.memory.sge(0..len)], remote).unsignalled())?;
        end.perform(Work::read(&[end.memory.sge(SLOT..SLOT + len)], remote))?;
        ensure!(end.memory.read(SLOT..SLOT + len) == bytes, "Write or Read {round} is corrupt");
        end.perform(Work::send(&[end.memory.sge(0..len)]))?;
    }
    end.id().disconnect()?;
    end.events.expect(RDMA_CM_EVENT_DISCONNECTED)?;
    end.destroy()
}
