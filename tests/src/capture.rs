//! Recorded frames, read by pnet and tshark, which share no code with the product.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use lab::{Frame, Host, Mac, Tap};
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};
use pnet::packet::Packet;
use pnet::packet::ethernet::{EtherTypes, EthernetPacket};
use pnet::packet::ip::IpNextHeaderProtocols;
use pnet::packet::ipv4::Ipv4Packet;
use pnet::packet::ipv6::Ipv6Packet;
use pnet::packet::tcp::{TcpFlags, TcpPacket};

/// A TCP segment, or several that segmentation offload has left together.
#[derive(Debug)]
pub struct Segment {
    pub source: Mac,
    pub destination: Mac,
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub sequence: u32,
    pub acknowledgement: u32,
    pub fin: bool,
    /// As much of it as the tap kept.
    pub payload: Vec<u8>,
    /// The length of all of it.
    pub length: usize,
}

impl Segment {
    fn parse(frame: &Frame) -> Option<Self> {
        let beyond_the_tap = frame.length - frame.bytes.len();
        let frame = EthernetPacket::new(&frame.bytes)?;
        let (protocol, from, to, payload): (_, IpAddr, IpAddr, _) = match frame.get_ethertype() {
            EtherTypes::Ipv4 => Ipv4Packet::new(frame.payload()).map(|ip| {
                let (from, to) = (ip.get_source().into(), ip.get_destination().into());
                (ip.get_next_level_protocol(), from, to, ip.payload().to_vec())
            })?,
            EtherTypes::Ipv6 => Ipv6Packet::new(frame.payload()).map(|ip| {
                let (from, to) = (ip.get_source().into(), ip.get_destination().into());
                (ip.get_next_header(), from, to, ip.payload().to_vec())
            })?,
            _ => return None,
        };
        let tcp = TcpPacket::new(&payload).filter(|_| protocol == IpNextHeaderProtocols::Tcp)?;
        Some(Self {
            source: Mac(frame.get_source().octets()),
            destination: Mac(frame.get_destination().octets()),
            from: (from, tcp.get_source()).into(),
            to: (to, tcp.get_destination()).into(),
            sequence: tcp.get_sequence(),
            acknowledgement: tcp.get_acknowledgement(),
            fin: tcp.get_flags() & TcpFlags::FIN != 0,
            payload: tcp.payload().to_vec(),
            length: tcp.payload().len() + beyond_the_tap,
        })
    }

    /// The sequence number after its payload.
    pub fn end(&self) -> u32 {
        self.sequence.wrapping_add(self.payload.len() as u32)
    }
}

/// All that a [`Tap`] saw.
#[derive(Debug)]
pub struct Capture {
    frames: Vec<Frame>,
}

impl Capture {
    /// Stops a tap, and fails if it missed a frame.
    pub fn finish(tap: Tap) -> Result<Self> {
        let mut frames = tap.stop()?;
        let missed = frames.last().map_or(0, |frame| frame.missed);
        ensure!(missed == 0, "the tap missed {missed} frames");
        // An ACK from another core can be queued ahead of its data, which tshark would then skip.
        frames.sort_by_key(|frame| frame.time);
        Ok(Self { frames })
    }

    /// The frames, oldest first.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// The TCP segments of the streams that began with an MPA frame, and those of the others.
    pub fn mpa_and_other_segments(&self) -> (Vec<Segment>, Vec<Segment>) {
        let mut streams = HashSet::new();
        self.segments().into_iter().partition(|segment| {
            if segment.payload.starts_with(b"MPA ID Re") {
                streams.insert((segment.from, segment.to));
            }
            streams.contains(&(segment.from, segment.to))
        })
    }

    /// The frames that carry TCP, oldest first.
    pub fn segments(&self) -> Vec<Segment> {
        self.frames.iter().filter_map(Segment::parse).collect()
    }

    /// The destinations of the TCP frames from `source`, in order and without repeats.
    pub fn tcp_destinations(&self, source: Mac) -> Vec<Mac> {
        let sent = self.segments().into_iter().filter(|segment| segment.source == source);
        let mut destinations: Vec<_> = sent.map(|segment| segment.destination).collect();
        destinations.dedup();
        destinations
    }

    /// Every value of `field` in the frames that match a display filter.
    pub fn field(&self, filter: &str, field: &str) -> Result<Vec<String>> {
        let table = self.tshark(&["-Y", filter, "-T", "fields", "-e", field])?;
        Ok(table.split([',', '\n']).filter(|value| !value.is_empty()).map(String::from).collect())
    }

    /// What tshark prints for the capture, given these arguments.
    pub fn tshark(&self, arguments: &[&str]) -> Result<String> {
        let file = tempfile::NamedTempFile::new()?;
        let header = PcapHeader { snaplen: Tap::WHOLE as u32, ..PcapHeader::default() };
        let mut pcap = PcapWriter::with_header(file.as_file(), header)?;
        for Frame { time, bytes, length, .. } in &self.frames {
            let time = time.duration_since(SystemTime::UNIX_EPOCH)?;
            pcap.write_packet(&PcapPacket::new(time, *length as u32, bytes))?;
        }
        let mut tshark = Command::new("tshark");
        // MPA has no port of its own, and a random one may be registered to something else.
        tshark.args(["-n", "-o", "tcp.try_heuristic_first:TRUE", "-r"]).arg(file.path());
        tshark.args(arguments);
        Host::here().start(tshark)?.succeed()
    }
}
