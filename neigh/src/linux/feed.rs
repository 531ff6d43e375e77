//! One subscription to the kernel's notices, and what to do when there are too many.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use clock::Instant;
use netlink_sys::Socket;
use netlink_sys::protocols::{NETLINK_ROUTE, NETLINK_XFRM};

use super::{decode, netlink};
use crate::kernel::Notice;

/// From <linux/rtnetlink.h>; libc lacks it.
const RTNLGRP_NEXTHOP: u32 = 32;
/// From <linux/xfrm.h>.
const XFRMNLGRP_EXPIRE: u32 = 2;
const XFRMNLGRP_POLICY: u32 = 4;

/// The receive buffer that we ask for. It holds well under [`QUEUE_LIMIT`] datagrams.
const QUEUE_BYTES: usize = 256 * 1024;
const QUEUE_LIMIT: usize = 4096;
/// This many notices within [`REST`] are a storm.
const STORM: usize = 512;
/// How long we stay out of a storm. Asking for our few routes at this pace is cheaper.
const REST: Duration = Duration::from_millis(50);

/// Each topic has its own socket, so that a flood of one loses nothing of another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Topic {
    Interfaces,
    Routes,
    Neighbours,
    IpsecPolicies,
}

impl Topic {
    fn groups(self) -> &'static [u32] {
        match self {
            Self::Interfaces => {
                &[libc::RTNLGRP_LINK, libc::RTNLGRP_IPV4_IFADDR, libc::RTNLGRP_IPV6_IFADDR]
            }
            Self::Routes => &[
                libc::RTNLGRP_IPV4_ROUTE,
                libc::RTNLGRP_IPV6_ROUTE,
                libc::RTNLGRP_IPV4_RULE,
                libc::RTNLGRP_IPV6_RULE,
                RTNLGRP_NEXTHOP,
            ],
            Self::Neighbours => &[libc::RTNLGRP_NEIGH],
            Self::IpsecPolicies => &[XFRMNLGRP_POLICY, XFRMNLGRP_EXPIRE],
        }
    }

    /// How many datagrams to read at a time. Interfaces are mirrored, so none may be left behind.
    fn batch(self) -> usize {
        if self == Self::Interfaces { QUEUE_LIMIT } else { 128 }
    }

    fn unknown(self) -> Notice {
        match self {
            Self::Interfaces => Notice::InterfacesUnknown,
            Self::Routes | Self::IpsecPolicies => Notice::RoutesUnknown,
            Self::Neighbours => Notice::NeighboursUnknown,
        }
    }
}

pub(super) struct Feed {
    socket: Socket,
    topic: Topic,
    /// When the count of recent notices began, and that count.
    recent: (Instant, usize),
    /// When to subscribe again, while we rest.
    pub(super) resume_at: Option<Instant>,
    /// When a read last stopped short of the end of the queue.
    pub(super) behind_since: Option<Instant>,
}

impl Feed {
    pub(super) fn open(topic: Topic) -> io::Result<Self> {
        let protocol = if topic == Topic::IpsecPolicies { NETLINK_XFRM } else { NETLINK_ROUTE };
        let mut socket = netlink::socket(protocol)?;
        socket.bind_auto()?;
        socket.set_non_blocking(true)?;
        rustix::net::sockopt::set_socket_recv_buffer_size(&socket, QUEUE_BYTES)?;
        let recent = (Instant::now(), 0);
        let feed = Self { socket, topic, recent, resume_at: None, behind_since: None };
        feed.subscribe()?;
        Ok(feed)
    }

    fn subscribe(&self) -> io::Result<()> {
        self.topic.groups().iter().try_for_each(|group| self.socket.add_membership(*group))
    }

    /// Ends a rest that is over.
    pub(super) fn resume(&mut self, now: Instant, out: &mut Vec<Notice>) {
        if self.resume_at.is_some_and(|at| at <= now) {
            self.resume_at = self.subscribe().err().map(|_| now + REST);
            out.push(self.topic.unknown());
        }
    }

    pub(super) fn read(&mut self, buffer: &mut [u8], now: Instant, out: &mut Vec<Notice>) {
        if now >= self.recent.0 + REST {
            self.recent = (now, 0);
        }
        self.behind_since = None;
        if self.topic == Topic::IpsecPolicies {
            return self.skip_queue(buffer, out);
        }
        for _ in 0..self.topic.batch() {
            self.recent.1 += 1;
            if self.topic == Topic::Routes && self.recent.1 > STORM {
                self.rest(now);
                return self.skip_queue(buffer, out);
            }
            match netlink::receive(&self.socket, buffer) {
                Ok(datagram) => decode::messages(datagram)
                    .for_each(|it| decode::notices(it.message_type(), it.payload(), out)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(_) => return self.skip_queue(buffer, out),
            }
        }
        self.behind_since = Some(now);
    }

    fn rest(&mut self, now: Instant) {
        for group in self.topic.groups() {
            // If this fails we merely go on hearing the storm.
            _ = self.socket.drop_membership(*group);
        }
        self.resume_at = Some(now + REST);
    }

    /// After an overflow the kernel drops notices, with no further word, until the queue is empty.
    fn skip_queue(&mut self, buffer: &mut [u8], out: &mut Vec<Notice>) {
        for _ in 0..QUEUE_LIMIT {
            self.recent.1 += 1;
            let result = netlink::receive(&self.socket, buffer);
            if result.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
                break;
            }
        }
        out.push(self.topic.unknown());
    }
}

impl AsFd for Feed {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
