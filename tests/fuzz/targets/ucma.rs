//! librdmacm's commands, on the real engine, in a network namespace that has only loopback.
//! A command's pointers are null or valid, as the ABI demands, and all else is the fuzzer's.

#![no_main]

// The provider is a C library, so its sources are compiled here, beside the names that they use.
#[allow(dead_code)]
#[path = "../../../provider/verbs/src/abi/mod.rs"]
mod abi;
#[allow(unused)]
#[path = "../../../provider/verbs/src/boundary.rs"]
mod boundary;
#[allow(unused)]
#[path = "../../../provider/verbs/src/call.rs"]
mod call;
#[allow(dead_code)]
#[path = "../../../provider/verbs/src/cm/mod.rs"]
mod cm;
#[allow(dead_code)]
#[path = "../../../provider/verbs/src/gids.rs"]
mod gids;
#[path = "../../../provider/verbs/src/process.rs"]
mod process;
mod qp {
    pub(crate) const ACCESS: engine::Access = engine::Access::REMOTE_WRITE;
}
mod query {
    pub(crate) const PORT: u8 = 1;
}

use std::mem::offset_of;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::Arc;

use abi::consts::*;
use abi::ucma::*;
use arbitrary::Arbitrary;
use engine::{Capacity, Cq, Device, Pd, Qp, QpInit};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::thread::UnshareFlags;

const ROOM: usize = 1024;
const GUARD: u8 = 0xee;

#[derive(Arbitrary, Debug)]
struct Script<'a> {
    /// How many commands of [`OPENING`] come first.
    opening: u8,
    commands: Vec<Command<'a>>,
}

/// `filler` with the fields that have to match something written over it.
#[derive(Arbitrary, Debug, Default)]
struct Command<'a> {
    kind: u8,
    second_channel: bool,
    id: u8,
    /// Picks addresses, a queue pair or a channel.
    choice: u8,
    null_pointer: bool,
    /// The size of the command as stated and as written, and the room for the response.
    sizes: Option<[u16; 3]>,
    filler: &'a [u8],
}

/// The commands and ids that make a connection within the process.
const OPENING: [(u32, u8); 11] = [
    (RDMA_USER_CM_CMD_CREATE_ID, 0),
    (RDMA_USER_CM_CMD_CREATE_ID, 1),
    (RDMA_USER_CM_CMD_BIND_IP, 0),
    (RDMA_USER_CM_CMD_LISTEN, 0),
    (RDMA_USER_CM_CMD_RESOLVE_IP, 1),
    (RDMA_USER_CM_CMD_GET_EVENT, 1),
    (RDMA_USER_CM_CMD_RESOLVE_ROUTE, 1),
    (RDMA_USER_CM_CMD_GET_EVENT, 1),
    (RDMA_USER_CM_CMD_CONNECT, 1),
    (RDMA_USER_CM_CMD_GET_EVENT, 0),
    (RDMA_USER_CM_CMD_ACCEPT, 2),
];

struct Deaf;

impl engine::Observer for Deaf {
    fn notify(&self, _: engine::Event) {}
}

/// A `sockaddr`, or nothing, which leaves the filler.
fn address(choice: u8) -> Vec<u8> {
    let head = |family: i32| [(family as u16).to_ne_bytes(), 7471_u16.to_be_bytes()].concat();
    let v4 = |ip: Ipv4Addr| [head(libc::AF_INET), ip.octets().into()].concat();
    let v6 = |ip: Ipv6Addr| [head(libc::AF_INET6), vec![0; 4], ip.octets().into()].concat();
    match choice % 8 {
        0 => v4(Ipv4Addr::LOCALHOST),
        1 => v4(Ipv4Addr::UNSPECIFIED),
        2 => v6(Ipv6Addr::LOCALHOST),
        3 => v6(Ipv6Addr::UNSPECIFIED),
        4 => v6(Ipv4Addr::LOCALHOST.to_ipv6_mapped()),
        _ => Vec::new(),
    }
}

struct Program {
    channels: [OwnedFd; 2],
    qps: [Qp; 2],
}

impl Program {
    fn body(&self, command: &Command, pointer: u64) -> Vec<u8> {
        let mut body = command.filler.to_vec();
        body.resize(ROOM, 0);
        let (id, choice) = (u32::from(command.id % 4), command.choice);
        let qp =
            self.qps.get(usize::from(choice.wrapping_add(command.id) % 2)).filter(|_| choice < 200);
        let qp = qp.map_or(choice.into(), |qp| qp.number().0);
        let valid = u8::from(choice != u8::MAX);
        let channel = self.channels.get(usize::from(choice % 3)).map_or(-1, AsRawFd::as_raw_fd);
        macro_rules! set {
            ($type:ty: $($($field:ident).+ = $value:expr),+) => {{
                $(
                    let bytes = zerocopy::IntoBytes::as_bytes(&$value[..]).to_vec();
                    body[offset_of!($type, $($field).+)..][..bytes.len()].copy_from_slice(&bytes);
                )+
            }};
        }
        match command.kind.into() {
            RDMA_USER_CM_CMD_CREATE_ID => {
                set!(rdma_ucm_create_id: response = [pointer], ps = [RDMA_PS_TCP + u16::from(choice / 200)]);
            }
            RDMA_USER_CM_CMD_BIND_IP => set!(rdma_ucm_bind_ip: id = [id], addr = address(choice)),
            RDMA_USER_CM_CMD_RESOLVE_IP => set!(rdma_ucm_resolve_ip:
                id = [id], dst_addr = address(choice), src_addr = address(!choice >> 3)),
            RDMA_USER_CM_CMD_CONNECT => set!(rdma_ucm_connect:
                id = [id], conn_param.qp_num = [qp], conn_param.valid = [valid]),
            RDMA_USER_CM_CMD_ACCEPT => set!(rdma_ucm_accept:
                id = [id], conn_param.qp_num = [qp], conn_param.valid = [valid]),
            RDMA_USER_CM_CMD_MIGRATE_ID => {
                set!(rdma_ucm_migrate_id: response = [pointer], id = [id], fd = [channel]);
            }
            // Each of the others starts with a pointer and an id, or with an id.
            RDMA_USER_CM_CMD_DESTROY_ID
            | RDMA_USER_CM_CMD_QUERY_ROUTE
            | RDMA_USER_CM_CMD_INIT_QP_ATTR
            | RDMA_USER_CM_CMD_GET_EVENT
            | RDMA_USER_CM_CMD_SET_OPTION => set!(rdma_ucm_query: response = [pointer], id = [id]),
            _ => set!(rdma_ucm_disconnect: id = [id]),
        }
        body
    }

    fn run(&self, command: &Command) {
        let channel = &self.channels[usize::from(command.second_channel)];
        if u32::from(command.kind) == RDMA_USER_CM_CMD_GET_EVENT {
            let moment = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };
            _ = rustix::event::poll(&mut [PollFd::new(channel, PollFlags::IN)], Some(&moment));
        }
        let mut response = [GUARD; ROOM];
        let pointer = if command.null_pointer { 0 } else { response.as_mut_ptr() as u64 };
        let sizes = command.sizes.unwrap_or([512, 520, 512]);
        let [stated, written, room] = sizes.map(|size| size % ROOM as u16);
        let mut bytes = u32::from(command.kind).to_ne_bytes().to_vec();
        bytes.extend([stated, room].map(u16::to_ne_bytes).as_flattened());
        bytes.extend(self.body(command, pointer));
        let (fd, inode) = (channel.as_raw_fd(), rustix::fs::fstat(channel).unwrap().st_ino);
        // SAFETY: the channel is open, and `bytes` and `response` are as long as is stated.
        let result = unsafe { cm::write(fd, inode, bytes.as_ptr(), written.into()) };
        assert!(result == written as isize || (-4095..0).contains(&result), "it returned {result}");
        let untouched = &response[if result < 0 { 0 } else { room.into() }..];
        assert!(untouched.iter().all(|&byte| byte == GUARD), "it wrote outside its room");
    }
}

fn open_channel() -> OwnedFd {
    let fd = cm::open();
    assert!(fd >= 0, "no channel: errno {}", -fd);
    // SAFETY: the descriptor is new, and ours.
    unsafe { OwnedFd::from_raw_fd(fd) }
}

fn enter_private_network() {
    let user = if rustix::process::geteuid().is_root() {
        UnshareFlags::empty()
    } else {
        UnshareFlags::NEWUSER
    };
    // SAFETY: no table of descriptors is split.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET | user) }
        .expect("a network namespace");
    let socket = std::net::UdpSocket::bind("0.0.0.0:0").unwrap();
    // SAFETY: zeros are a valid `ifreq`, which is what this request reads.
    let result = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &raw const request)
    };
    assert_eq!(result, 0, "loopback does not come up");
}

libfuzzer_sys::fuzz_target!(init: enter_private_network(), |script: Script| {
    let device = Device::current().unwrap();
    let (pd, cq) = (Pd::new(device), Cq::new(device, 16, Arc::new(Deaf)).unwrap());
    let qps = [(); 2].map(|()| {
        let capacity = Capacity { sends: 1, receives: 1, send_sges: 1, receive_sges: 1, inline: 0 };
        let (send_cq, receive_cq, observer) = (cq.clone(), cq.clone(), Arc::new(Deaf));
        let init = QpInit { send_cq, receive_cq, srq: None, capacity, signal_all: false, observer };
        Qp::new(&pd, init).unwrap()
    });
    let program = Program { channels: [open_channel(), open_channel()], qps };
    for &(kind, id) in OPENING.iter().take((script.opening % 16).into()) {
        program.run(&Command { kind: kind as u8, id, ..Command::default() });
    }
    script.commands.iter().for_each(|command| program.run(command));

    // The next opening ends the ids of the channels that have closed.
    drop(program.channels);
    drop(open_channel());
    program.qps.iter().for_each(|qp| qp.destroy().unwrap());
    cq.destroy().and(pd.destroy()).unwrap();
});
