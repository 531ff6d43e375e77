//! Hand-made TCP segments from the client of a [`Pair`], in the name of hosts that do not exist.

use std::io::ErrorKind;

use pnet::datalink::{self, Channel::Ethernet, Config, DataLinkReceiver, DataLinkSender};
use pnet::packet::Packet;
use pnet::packet::ethernet::{EtherTypes, EthernetPacket};
use pnet::packet::ip::IpNextHeaderProtocols;
use pnet::packet::ipv4::{self, Ipv4Packet, MutableIpv4Packet};
use pnet::packet::tcp::{self, MutableTcpPacket, TcpFlags, TcpPacket};

use crate::prelude::*;

/// Where the headers start in a frame.
pub(crate) const IP: usize = 14;
pub(crate) const TCP: usize = IP + 20;
const PAYLOAD: usize = TCP + 20;

/// The first half of an MPA request's key.
pub(crate) const HALF_A_REQUEST: &[u8] = b"MPA ID R";

#[derive(Clone, Copy)]
pub(crate) struct Segment {
    pub(crate) from: SocketAddrV4,
    pub(crate) to: Ipv4Addr,
    /// `None` makes a SYN, and anything else carries [`HALF_A_REQUEST`].
    ack: Option<u32>,
}

impl Segment {
    /// From a station on the pair's LAN to the server.
    pub(crate) fn syn(station: u8, port: u16) -> Self {
        let from = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, station), port);
        Self { from, to: Pair::SERVER.v4, ack: None }
    }

    pub(crate) fn frame(self) -> Vec<u8> {
        let payload = if self.ack.is_some() { HALF_A_REQUEST } else { &[] };
        let macs = [Pair::SERVER.mac.0, Pair::CLIENT.mac.0].concat();
        let mut frame = [&macs[..], &[8, 0], &[0; PAYLOAD - IP], payload].concat();

        let mut tcp = MutableTcpPacket::new(&mut frame[TCP..]).expect("room for the header");
        tcp.set_source(self.from.port());
        tcp.set_destination(PORT);
        tcp.set_sequence(self.ack.is_some().into());
        tcp.set_acknowledgement(self.ack.unwrap_or(0));
        tcp.set_flags(if self.ack.is_some() { TcpFlags::ACK } else { TcpFlags::SYN });
        tcp.set_data_offset(5);
        tcp.set_window(u16::MAX);
        tcp.set_checksum(tcp::ipv4_checksum(&tcp.to_immutable(), self.from.ip(), &self.to));

        let length = (frame.len() - IP) as u16;
        let mut ip = MutableIpv4Packet::new(&mut frame[IP..]).expect("room for the header");
        ip.set_version(4);
        ip.set_header_length(5);
        ip.set_total_length(length);
        ip.set_ttl(64);
        ip.set_next_level_protocol(IpNextHeaderProtocols::Tcp);
        ip.set_source(*self.from.ip());
        ip.set_destination(self.to);
        ip.set_checksum(ipv4::checksum(&ip.to_immutable()));
        frame
    }

    /// What continues the connection, if `frame` is a SYN-ACK for a forged address.
    fn answer_to(frame: &[u8]) -> Option<Self> {
        let frame = EthernetPacket::new(frame).filter(|f| f.get_ethertype() == EtherTypes::Ipv4)?;
        let ip = Ipv4Packet::new(frame.payload())?;
        let tcp = TcpPacket::new(ip.payload())?;
        let wanted = ip.get_next_level_protocol() == IpNextHeaderProtocols::Tcp
            && tcp.get_flags() == TcpFlags::SYN | TcpFlags::ACK
            && ip.get_destination() != Pair::CLIENT.v4;
        wanted.then(|| Self {
            from: SocketAddrV4::new(ip.get_destination(), tcp.get_destination()),
            to: ip.get_source(),
            ack: Some(tcp.get_sequence().wrapping_add(1)),
        })
    }
}

pub(crate) struct Forger(Box<dyn DataLinkSender>, Box<dyn DataLinkReceiver>);

impl Forger {
    pub(crate) fn new(net: &Pair) -> Result<Self> {
        net.client.enter(|| {
            let nic = datalink::interfaces().into_iter().find(|nic| nic.name == Pair::CLIENT.name);
            let config =
                Config { read_timeout: Some(Duration::from_micros(200)), ..<_>::default() };
            match datalink::channel(&nic.context("no interface")?, config)? {
                Ethernet(sender, receiver) => Ok(Self(sender, receiver)),
                _ => anyhow::bail!("not an Ethernet channel"),
            }
        })
    }

    pub(crate) fn send(&mut self, frame: &[u8]) -> Result<()> {
        Ok(self.0.send_to(frame, None).context("the frame does not fit")??)
    }

    /// The segment that would follow the next SYN-ACK, unless none has come.
    pub(crate) fn next_answer(&mut self) -> Result<Option<Segment>> {
        loop {
            match self.1.next().map(Segment::answer_to) {
                Ok(None) => {}
                Err(error) if error.kind() == ErrorKind::TimedOut => return Ok(None),
                outcome => return Ok(outcome?),
            }
        }
    }
}
