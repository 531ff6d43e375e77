//! The classic BPF program that keeps other traffic out of the ring.

use libc::{
    BPF_ABS, BPF_ADD, BPF_ALU, BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_JEQ, BPF_JGE, BPF_JSET, BPF_LD,
    BPF_LDX, BPF_LSH, BPF_MISC, BPF_MSH, BPF_TAX,
};
use neigh::IfIndex;
use socket2::SockFilter;

use super::bpf::{ACCEPT, DROP, WHOLE_FRAME, jump, metadata, skip, statement};
use super::ranges::PortRanges;

/// Every TCP frame of the host is compared with each range, and a long program is slow to attach.
const MAX_RANGES: usize = 32;
/// A new port this close after a range shows that ports are taken in sequence.
const SEQUENCE_GAP: u16 = 8;
/// So many ports are then let through ahead of need.
const LOOK_AHEAD: u16 = 128;
/// The filter is narrowed once this many ports have been given up.
const STALE_PORTS: usize = 128;

const TCP: u32 = libc::IPPROTO_TCP as u32;
/// The first byte of such a header.
const V4_WITHOUT_OPTIONS: u32 = 0x45;

/// What the attached program lets through.
#[derive(Clone, Debug, Default)]
pub(super) struct Filter {
    ranges: PortRanges,
    pub(super) ignored: Vec<IfIndex>,
    /// How many ports were asked for.
    wanted: usize,
    /// The one UDP port.
    pub(super) udp: Option<u16>,
    /// From this port up, UDP passes wherever TCP does.
    pub(super) udp_from: Option<u16>,
}

impl Filter {
    /// The filter to attach, unless this one will do.
    pub(super) fn revised(&self, ports: &[u16], ignored: &[IfIndex]) -> Option<Self> {
        let covers = |port| self.ranges.covers(port);
        if ports.iter().copied().all(covers)
            && ports.len() + STALE_PORTS > self.wanted
            && ignored == self.ignored
        {
            return None;
        }
        let mut ports = ports.to_vec();
        ports.sort_unstable();
        let ranges = ports.iter().map(|&port| {
            let in_sequence =
                !covers(port) && (1..=SEQUENCE_GAP).any(|gap| covers(port.saturating_sub(gap)));
            port..=if in_sequence { port.saturating_add(LOOK_AHEAD) } else { port }
        });
        Some(Self {
            ranges: PortRanges::covering(ranges, MAX_RANGES),
            ignored: ignored.to_vec(),
            wanted: ports.len(),
            udp: self.udp,
            udp_from: self.udp_from,
        })
    }

    pub(super) fn program(&self) -> Vec<SockFilter> {
        self.program_for(&self.ranges)
    }

    /// The program with other TCP ports.
    pub(super) fn program_for(&self, ports: &PortRanges) -> Vec<SockFilter> {
        let mut program = vec![
            metadata(libc::SKF_AD_PKTTYPE),
            jump(BPF_JEQ, libc::PACKET_HOST.into(), 1, 0),
            DROP,
            // A tagged frame comes again, untagged, on its VLAN device. VLAN 0 only gives a priority.
            metadata(libc::SKF_AD_VLAN_TAG_PRESENT),
            jump(BPF_JEQ, 0, 3, 0),
            metadata(libc::SKF_AD_VLAN_TAG),
            jump(BPF_JSET, 0xfff, 0, 1),
            DROP,
            metadata(libc::SKF_AD_IFINDEX),
        ];
        for interface in &self.ignored {
            program.extend([jump(BPF_JEQ, interface.0, 0, 1), DROP]);
        }
        program.extend(classify([self.udp, self.udp_from]));
        program.extend(ports.test(WHOLE_FRAME));
        program.push(DROP);
        program
    }
}

/// Accepts ICMP errors and UDP to `udp`, drops all else but TCP and the higher UDP ports, and falls
/// through with the destination port.
fn classify(udp: [Option<u16>; 2]) -> Vec<SockFilter> {
    let byte = |offset| statement(BPF_LD | BPF_B | BPF_ABS, offset);
    let half = |offset| statement(BPF_LD | BPF_H | BPF_ABS, offset);

    // The length of a hop-by-hop header, or zero, goes to the index register.
    let mut v6 = vec![statement(BPF_LDX | BPF_IMM, 0), byte(20), jump(BPF_JEQ, 0, 0, 5), byte(55)];
    v6.extend([statement(BPF_ALU | BPF_ADD, 1), statement(BPF_ALU | BPF_LSH, 3)]);
    v6.extend([statement(BPF_MISC | BPF_TAX, 0), byte(54)]);
    // Unreachable, too big, time exceeded, redirect.
    v6.extend(transport(54, libc::IPPROTO_ICMPV6, [1, 2, 3, 137], udp));
    let is_v6 = [jump(BPF_JEQ, libc::ETH_P_IPV6 as u32, 1, 0), DROP];
    let v6: Vec<_> = is_v6.into_iter().chain(shortcut(&[(20, TCP)], 56, v6)).collect();

    // The header's length goes to the index register.
    let mut v4 = vec![statement(BPF_LDX | BPF_B | BPF_MSH, 14), byte(23)];
    // Unreachable (with too big), redirect, time exceeded.
    v4.extend(transport(14, libc::IPPROTO_ICMP, [3, 5, 11, 11], udp));
    let no_fragments = [half(20), jump(BPF_JSET, 0x3fff, 0, 1), DROP];
    let v4 = shortcut(&[(14, V4_WITHOUT_OPTIONS), (23, TCP)], 36, v4);
    let v4: Vec<_> = no_fragments.into_iter().chain(v4).chain([skip(v6.len())]).collect();

    let head = [half(12), jump(BPF_JEQ, libc::ETH_P_IP as u32, 0, v4.len() as u8)];
    head.into_iter().chain(v4).chain(v6).collect()
}

/// Skips `general` with the port at `port_offset` loaded, if the frame has these bytes at these
/// offsets. The kernel compiles a load from a fixed place inline, and makes a call for any other.
fn shortcut(bytes: &[(u32, u32)], port_offset: u32, general: Vec<SockFilter>) -> Vec<SockFilter> {
    let mut program = Vec::new();
    for (index, &(offset, value)) in bytes.iter().enumerate() {
        let rest = 2 * (bytes.len() - index) as u8;
        program
            .extend([statement(BPF_LD | BPF_B | BPF_ABS, offset), jump(BPF_JEQ, value, 0, rest)]);
    }
    program.extend([statement(BPF_LD | BPF_H | BPF_ABS, port_offset), skip(general.len())]);
    program.extend(general);
    program
}

/// The part of [`classify`] that starts with the protocol's number loaded, and its header at
/// `offset` plus the index register.
fn transport(
    offset: u32,
    icmp: i32,
    [a, b, c, d]: [u32; 4],
    udp: [Option<u16>; 2],
) -> Vec<SockFilter> {
    let is = |protocol: i32, then, otherwise| jump(BPF_JEQ, protocol as u32, then, otherwise);
    let port = || statement(BPF_LD | BPF_H | BPF_IND, offset + 2);
    let mut program = vec![is(icmp, 0, 7), statement(BPF_LD | BPF_B | BPF_IND, offset)];
    program.extend([jump(BPF_JEQ, a, 3, 0), jump(BPF_JEQ, b, 2, 0), jump(BPF_JEQ, c, 1, 0)]);
    program.extend([jump(BPF_JEQ, d, 0, 1), ACCEPT, DROP]);
    if udp != [None; 2] {
        let [one, from] = udp.map(|port| port.map_or(u32::MAX, u32::from));
        program.extend([is(libc::IPPROTO_UDP, 0, 5), port()]);
        program.extend([jump(BPF_JEQ, one, 0, 1), ACCEPT, jump(BPF_JGE, from, 4, 0), DROP]);
    }
    program.extend([is(libc::IPPROTO_TCP, 1, 0), DROP, port()]);
    program
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_taken_in_sequence_rarely_need_a_new_program() {
        for live in [1, 1000] {
            let (mut filter, mut attached) = (Filter::default(), 0);
            for newest in 20_000..22_000 {
                let ports = Vec::from_iter((newest + 1 - live).max(20_000)..=newest);
                if let Some(new) = filter.revised(&ports, &[]) {
                    (filter, attached) = (new, attached + 1);
                }
                assert!(filter.ranges.covers(newest));
            }
            assert!(attached < 20, "{attached} programs");
        }
    }
}
