//! The asking side: finds the status sockets of a network namespace and reads their reports.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SocketAddrUnix,
    SocketFlags, SocketType, connect, recvmsg, socket_with,
};

use super::{Report, SOCKET_PREFIX};

/// Anyone can bind a name like ours, so what comes back is bounded.
const LARGEST_REPORT: u64 = 256 << 20;

/// What one process said.
#[derive(Debug)]
pub struct Answer {
    /// The process's id, in its own pid namespace.
    pub pid: u32,
    /// Its report, or why there is none.
    pub report: Result<Report, QueryError>,
}

/// Why a process gave no report.
#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// It is stopped or stuck.
    #[error("it does not answer; is it stopped?")]
    Silent,
    /// It closed the connection.
    #[error("it gave no report; only its own user and root may ask")]
    Refused,
    /// What it sent is not a report.
    #[error("its report is unreadable: {0}")]
    Unreadable(#[from] io::Error),
}

/// Asks every uwarp process in the calling thread's network namespace, in order of pid.
///
/// All are asked at once, so the call takes at most `timeout` however many are stuck.
pub fn query_all(timeout: Duration) -> io::Result<Vec<Answer>> {
    let deadline = Instant::now() + timeout;
    let asked: Vec<_> = sockets()?.into_iter().map(|(pid, name)| (pid, ask(&name))).collect();
    let answers = asked.into_iter().filter_map(|(pid, socket)| {
        Some(Answer { pid, report: answer(socket, deadline).transpose()? })
    });
    Ok(answers.collect())
}

/// Asks the process that has the socket `name`, unless it has exited.
pub(super) fn query(name: &str, timeout: Duration) -> Result<Option<Report>, QueryError> {
    answer(ask(name), Instant::now() + timeout)
}

fn answer(
    socket: rustix::io::Result<OwnedFd>,
    deadline: Instant,
) -> Result<Option<Report>, QueryError> {
    match socket {
        Ok(socket) => receive(&socket, deadline),
        Err(Errno::CONNREFUSED) => Ok(None),
        Err(Errno::AGAIN) => Err(QueryError::Silent),
        Err(errno) => Err(io::Error::from(errno).into()),
    }
}

/// The pid and the name of each status socket.
pub(super) fn sockets() -> io::Result<BTreeSet<(u32, String)>> {
    let parse = |line| {
        let name = str::split_whitespace(line).nth(7)?.strip_prefix('@')?;
        let (pid, _nonce) = name.strip_prefix(SOCKET_PREFIX)?.split_once('/')?;
        Some((pid.parse().ok()?, name.to_owned()))
    };
    let table = fs::read("/proc/thread-self/net/unix")?;
    let table = String::from_utf8_lossy(&table);
    Ok(table.lines().filter_map(parse).collect())
}

fn ask(name: &str) -> rustix::io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    Ok(socket)
}

/// Gives `None` if the process exited while we waited.
fn receive(socket: &OwnedFd, deadline: Instant) -> Result<Option<Report>, QueryError> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = retry_on_intr(|| {
        let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
        poll(&mut [PollFd::new(socket, PollFlags::IN)], left.as_ref())?;
        recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)
    });
    match received {
        Ok(_) => {}
        Err(Errno::CONNRESET) => return Ok(None),
        Err(Errno::AGAIN) => return Err(QueryError::Silent),
        Err(errno) => return Err(io::Error::from(errno).into()),
    }
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok(Some(read_report(&file.ok_or(QueryError::Refused)?.into())?))
}

fn read_report(file: &File) -> io::Result<Report> {
    // Only memory files know seals, and reading one cannot block.
    rustix::fs::fcntl_get_seals(file)?;
    let mut json = vec![0; file.metadata()?.len().min(LARGEST_REPORT) as usize];
    file.read_exact_at(&mut json, 0)?;
    Ok(serde_json::from_slice(&json)?)
}
