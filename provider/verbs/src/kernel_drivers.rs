//! Which kernel driver a real device has.
//!
//! libibverbs cannot ask, since the preload library keeps it from `NETLINK_RDMA`. Yet some
//! providers, siw's among them, know their devices in no other way.

use std::ffi::c_int;
use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

// From `rdma/rdma_netlink.h`.
const NLDEV: u16 = 5 << 10;
const CMD_GET: u16 = 1;
const CMD_GET_CHARDEV: u16 = 15;
const ATTR_DEV_INDEX: u16 = 1;
const ATTR_DEV_NAME: u16 = 2;
const ATTR_CHARDEV_TYPE: u16 = 69;
const ATTR_UVERBS_DRIVER_ID: u16 = 73;

const MESSAGE_HEADER: usize = 16;
const ATTRIBUTE_HEADER: usize = 4;
/// The most that the kernel puts in one datagram of a dump.
const LONGEST_ANSWER: usize = 32 << 10;

/// The `enum rdma_driver_id` of the device whose name, with its zero, is `name`.
pub(crate) fn driver_id(name: &[u8]) -> Option<u32> {
    let (family, flags) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
    let socket = net::socket_with(family, SocketType::RAW, flags, Some(netlink::RDMA)).ok()?;
    let devices = ask(&socket, CMD_GET, libc::NLM_F_DUMP, &[])?;
    let device = devices.iter().find(|it| attribute(it, ATTR_DEV_NAME) == Some(name))?;
    let index = attribute(device, ATTR_DEV_INDEX)?;
    let question = [(ATTR_DEV_INDEX, index), (ATTR_CHARDEV_TYPE, b"uverbs\0")];
    let answer = ask(&socket, CMD_GET_CHARDEV, libc::NLM_F_ACK, &question)?.pop()?;
    Some(u32::from_ne_bytes(*attribute(&answer, ATTR_UVERBS_DRIVER_ID)?.first_chunk()?))
}

/// Sends a request, and returns the attributes of each answer. A refusal has no answers.
///
/// `flag` is `NLM_F_DUMP` or `NLM_F_ACK`. Either has the kernel end with a message of another type.
fn ask(
    socket: &OwnedFd,
    command: u16,
    flag: c_int,
    attributes: &[(u16, &[u8])],
) -> Option<Vec<Vec<u8>>> {
    let mut request = vec![0; MESSAGE_HEADER];
    for (kind, value) in attributes {
        request.extend(((ATTRIBUTE_HEADER + value.len()) as u16).to_ne_bytes());
        request.extend(kind.to_ne_bytes().iter().chain(*value));
        request.resize(request.len().next_multiple_of(4), 0);
    }
    let flags = libc::NLM_F_REQUEST | flag;
    let (length, kind) = (request.len() as u32, (NLDEV | command).to_ne_bytes());
    let header = [&length.to_ne_bytes()[..], &kind, &(flags as u16).to_ne_bytes()].concat();
    request[..header.len()].copy_from_slice(&header);
    net::send(socket, &request, SendFlags::empty()).ok()?;

    let (mut answers, mut buffer) = (Vec::new(), vec![0; LONGEST_ANSWER]);
    loop {
        let (received, _) = net::recv(socket, &mut buffer[..], RecvFlags::DONTWAIT).ok()?;
        let mut rest = buffer.get(..received)?;
        while let Some(length) = rest.first_chunk().map(|it| u32::from_ne_bytes(*it) as usize) {
            if rest.get(4..6)? != kind {
                return Some(answers);
            }
            answers.push(rest.get(MESSAGE_HEADER..length)?.to_vec());
            rest = rest.get(length.next_multiple_of(4)..)?;
        }
    }
}

fn attribute(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let [length, kind]: [u16; 2] = zerocopy::transmute!(*attributes.first_chunk::<4>()?);
        let value = attributes.get(ATTRIBUTE_HEADER..length.into())?;
        if kind == wanted {
            return Some(value);
        }
        attributes = attributes.get(usize::from(length).next_multiple_of(4)..)?;
    }
}
