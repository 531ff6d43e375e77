//! The host's IPsec policies, which only the kernel's own TCP obeys.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use ipnet::IpNet;
use netlink_packet_core::NetlinkSerializable;
use netlink_sys::protocols::NETLINK_XFRM;

use super::decode::{attribute, ip, u16_at};
use super::netlink::Netlink;
use crate::Selector;

// From <linux/xfrm.h>; libc lacks them.
const XFRM_MSG_GETPOLICY: u16 = 21;
const XFRM_POLICY_IN: u8 = 0;
const XFRM_POLICY_OUT: u8 = 1;
const XFRM_POLICY_BLOCK: u8 = 1;
const XFRMA_TMPL: u16 = 5;
const XFRMA_IF_ID: u16 = 31;
/// The size of `struct xfrm_userpolicy_info`.
const POLICY_LEN: usize = 168;

pub(super) struct Ipsec {
    netlink: Netlink,
    selectors: Vec<Selector>,
    pub(super) is_stale: bool,
}

#[derive(Clone)]
struct ListPolicies;

impl NetlinkSerializable for ListPolicies {
    fn message_type(&self) -> u16 {
        XFRM_MSG_GETPOLICY
    }

    fn buffer_len(&self) -> usize {
        0
    }

    fn serialize(&self, _: &mut [u8]) {}
}

impl Ipsec {
    /// It fails without `CAP_NET_ADMIN`, and on a kernel that has no IPsec.
    pub(super) fn open() -> io::Result<Self> {
        let mut netlink = Netlink::open_for(NETLINK_XFRM)?;
        let selectors = netlink.dump(&ListPolicies, selector)?;
        // A policy may come before our subscription does.
        Ok(Self { netlink, selectors, is_stale: true })
    }

    /// A process that has given up its privilege keeps the last list that it could read.
    pub(super) fn selectors(&mut self) -> &[Selector] {
        if std::mem::take(&mut self.is_stale) {
            match self.netlink.dump(&ListPolicies, selector) {
                Ok(selectors) => self.selectors = selectors,
                Err(error) => log::debug!("cannot list the IPsec policies: {error}"),
            }
        }
        &self.selectors
    }
}

impl AsFd for Ipsec {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.netlink.as_fd()
    }
}

/// Reads a policy that protects or blocks TCP. Its ports are left out, which errs on the safe side.
fn selector(body: &[u8]) -> Option<Selector> {
    let (policy, attributes) = body.split_first_chunk::<POLICY_LEN>()?;
    let family = u8::try_from(u16_at(policy, 40)?).ok()?;
    let (protocol, direction, action) = (policy[44], policy[160], policy[161]);
    let length = if i32::from(family) == libc::AF_INET { 4 } else { 16 };
    let net = |at: usize, bits| IpNet::new(ip(family, &policy[at..at + length])?, bits).ok();
    let (to, from) = (net(0, policy[42])?, net(16, policy[43])?);
    let has = |kind| attribute(attributes, kind).is_some();
    // One with an interface id applies only to routes through an xfrm device.
    let applies = matches!(i32::from(protocol), 0 | libc::IPPROTO_TCP)
        && (action == XFRM_POLICY_BLOCK || has(XFRMA_TMPL))
        && !has(XFRMA_IF_ID);
    match direction {
        XFRM_POLICY_IN if applies => Some(Selector { local: to, remote: from }),
        XFRM_POLICY_OUT if applies => Some(Selector { local: from, remote: to }),
        _ => None,
    }
}
