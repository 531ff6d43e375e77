//! The work-arounds for siw's faults. Those in a Terminate and a rejection are with the endings.

use rdma_sys::rdma_cm_event_type::*;
use uwarp_tests::client::*;
use uwarp_tests::{Guest, Result};

use crate::meeting::{Meeting, Stack, roles, server_address};

/// Makes a connection for each length of private data, which the server echoes as far as siw can
/// take it. On each, uwarp sends at once and siw only answers.
fn greetings(stack: Stack, lengths: &[usize]) -> Result<()> {
    let (serves, listening) = (stack.serves()?, Channel::new()?);
    if serves {
        listening.listen(server_address()?)?;
    }
    for (round, &length) in lengths.iter().enumerate() {
        println!("connection {round}");
        let (request, reply) = (pattern(1, length), pattern(1, length.min(252)));
        let mut end = End::new(Setup { memory: 4096, ..Setup::default() })?;
        end.qp.receive(0, &[end.memory.sge(0..8)])?;
        if serves {
            assert_eq!(end.answer(&listening, &reply)?.private_data, request);
        } else {
            end.dial(server_address()?, &request)?;
            assert_eq!(end.events.expect(RDMA_CM_EVENT_ESTABLISHED)?.private_data, reply);
        }
        let greeting = Work::send(&[end.memory.sge(8..16)]);
        if stack == Stack::Uwarp {
            end.perform(greeting)?;
            end.received.success()?;
            end.id().disconnect()?;
        } else {
            end.received.success()?;
            end.perform(greeting)?;
        }
        end.events.expect(RDMA_CM_EVENT_DISCONNECTED)?;
        end.destroy()?;
    }
    Ok(())
}

fn greet(server: Stack, count: usize) -> Result<()> {
    let roles = roles(|stack| greetings(stack, &vec![0; count]));
    Meeting::at(server).play(&Guest::take()?, &roles).map(drop)
}

#[test]
fn a_send_that_follows_siws_reply_at_once_is_not_left_unread() -> Result<()> {
    greet(Stack::Siw, 40)
}

#[test]
fn a_send_that_follows_our_reply_at_once_does_not_fail_siws_connect() -> Result<()> {
    greet(Stack::Uwarp, 5)
}

#[test]
#[ignore = "slow under emulation"]
fn soak_200_connections_in_a_row_in_each_direction_never_stall() -> Result<()> {
    [Stack::Siw, Stack::Uwarp].into_iter().try_for_each(|server| greet(server, 200))
}

#[test]
fn private_data_crosses_both_ways_even_where_siw_miscounts_it() -> Result<()> {
    let roles = roles(|stack| greetings(stack, &[0, 251, 252, 255]));
    let guest = Guest::take()?;
    Meeting::both_ways(3).into_iter().try_for_each(|meeting| meeting.play(&guest, &roles).map(drop))
}

/// The client writes a run of odd sizes without waiting, so that FPDUs share segments and end
/// anywhere in them. Then it reads them back in the same way.
fn odd_sizes(stack: Stack, rounds: usize) -> Result<()> {
    const RUN: usize = 48;
    if stack.serves()? {
        let end = transfer::accept(server_address()?)?;
        while !is_readable(end.events.fd(), PATIENCE) {}
        return end.events.expect(RDMA_CM_EVENT_DISCONNECTED).map(drop);
    }
    let (end, remote) = transfer::connect(server_address()?)?;
    for round in 0..rounds {
        let mut edges = vec![0];
        for index in round * RUN..(round + 1) * RUN {
            edges.push(edges[edges.len() - 1] + (index * 2 * 389 % 3002 + 1));
        }
        let bytes = pattern(round as u64, edges[RUN]);
        end.memory.write(0, &bytes);
        for (make, base) in [(Work::write as fn(&_, _) -> _, 0), (Work::read, transfer::SLOT)] {
            let work = |piece: &[usize]| {
                let address = remote.address + piece[0] as u64;
                let sges: &[_] = &[end.memory.sge(base + piece[0]..base + piece[1])];
                make(sges, Remote { address, ..remote })
            };
            assert_eq!(end.qp.post_list(edges.windows(2).map(work).collect()), Ok(()));
            (0..RUN).try_for_each(|_| end.sent.success().map(drop))?;
        }
        let back = end.memory.read(transfer::SLOT..transfer::SLOT + bytes.len());
        assert!(back == bytes, "round {round} is corrupt");
    }
    end.id().disconnect()?;
    end.events.expect(RDMA_CM_EVENT_DISCONNECTED).map(drop)
}

/// siw takes a segment that ends in an FPDU's pad or CRC for a CRC error.
fn survive_loss(rounds: usize, meetings: impl Iterator<Item = Meeting>) -> Result<()> {
    let roles = roles(|stack| odd_sizes(stack, rounds));
    let guest = Guest::take()?;
    guest.turn_offloads_off()?;
    guest.lan().lose(2)?;
    for meeting in meetings {
        meeting.play(&guest, &roles)?;
    }
    let lost = guest.lan().lost()?;
    println!("{lost} frames were lost");
    assert!(lost > rounds as u64);
    Ok(())
}

#[test]
fn odd_sizes_with_crcs_survive_loss_without_segmentation_offload() -> Result<()> {
    survive_loss(25, [Stack::Siw, Stack::Uwarp].into_iter().map(Meeting::at))
}

#[test]
#[ignore = "slow under emulation"]
fn soak_odd_sizes_with_crcs_survive_loss_in_both_roles_and_families() -> Result<()> {
    survive_loss(300, Meeting::all().filter(|meeting| meeting.crc))
}
