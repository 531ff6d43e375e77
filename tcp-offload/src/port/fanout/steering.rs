//! The classic BPF program that picks a fanout group's member for a frame.
//!
//! It sees the frame from its IP header on. What is for nobody goes to the first member, whose own
//! filter drops it.

use libc::{
    BPF_A, BPF_ABS, BPF_ADD, BPF_ALU, BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_JEQ, BPF_JSET, BPF_LD,
    BPF_LDX, BPF_LSH, BPF_MISC, BPF_MSH, BPF_RET, BPF_TAX,
};
use socket2::SockFilter;

use crate::port::bpf::{jump, metadata, skip, statement};
use crate::port::ranges::PortRanges;
use crate::port::socket::UNUSED_ETHERTYPE;

const NOBODY: SockFilter = statement(BPF_RET, 0);

/// The program for members with these ports, in the order in which they joined. A frame of the
/// unused ethertype goes to the member that its first byte names.
pub(super) fn program<'a>(members: impl Iterator<Item = &'a PortRanges>) -> Vec<SockFilter> {
    let byte = |offset| statement(BPF_LD | BPF_B | BPF_ABS, offset);

    // Each family leaves the length of its headers in the index register, and loads the protocol.
    let mut v6 = vec![jump(BPF_JEQ, libc::ETH_P_IPV6 as u32, 1, 0), NOBODY];
    v6.extend([statement(BPF_LDX | BPF_IMM, 40), byte(6), jump(BPF_JEQ, 0, 0, 5)]);
    // A hop-by-hop header gives its length in units of 8 bytes, without the first.
    v6.extend([byte(41), statement(BPF_ALU | BPF_ADD, 6), statement(BPF_ALU | BPF_LSH, 3)]);
    v6.extend([statement(BPF_MISC | BPF_TAX, 0), byte(40)]);
    let v4 = [statement(BPF_LDX | BPF_B | BPF_MSH, 0), byte(9), skip(v6.len())];

    let mut program = vec![metadata(libc::SKF_AD_PROTOCOL)];
    program.extend([jump(BPF_JEQ, UNUSED_ETHERTYPE as u32, 0, 2), byte(0)]);
    program.push(statement(BPF_RET | BPF_A, 0));
    program.push(jump(BPF_JEQ, libc::ETH_P_IP as u32, 0, v4.len() as u8));
    program.extend(v4.into_iter().chain(v6).chain(load_port()));
    for (index, ports) in (0..).zip(members) {
        program.extend(ports.test(index));
    }
    program.push(NOBODY);
    program
}

/// Goes from the loaded protocol to the TCP port of ours that the packet is about.
fn load_port() -> Vec<SockFilter> {
    /// Of UDP and of ICMP alike.
    const HEADER: u32 = 8;
    let port = |offset| statement(BPF_LD | BPF_H | BPF_IND, offset);
    let mapper = vec![
        statement(BPF_LD | BPF_B | BPF_IND, HEADER),
        // Of the port mapper's messages only a request comes unasked. It names the listener.
        jump(BPF_JSET, 0x30, 0, 1),
        NOBODY,
        port(HEADER + 4),
    ];
    let cases = [
        (libc::IPPROTO_UDP, mapper),
        // An error quotes a packet of ours, which has no IP options.
        (libc::IPPROTO_ICMP, vec![port(HEADER + 20)]),
        (libc::IPPROTO_ICMPV6, vec![port(HEADER + 40)]),
    ];
    cases.into_iter().fold(vec![port(2)], |otherwise, (protocol, case)| {
        let test = jump(BPF_JEQ, protocol as u32, 0, case.len() as u8 + 1);
        [test].into_iter().chain(case).chain([skip(otherwise.len())]).chain(otherwise).collect()
    })
}
