//! Who is in which group, kept in the names of abstract Unix sockets that die with their processes.
//!
//! When a member leaves, the kernel moves the last one into its place, and the steering is wrong
//! for that one. So a place holds only while all the earlier members stay, and each member has a
//! connection to every one of those, which hangs up when it goes. Nobody accepts or answers, so a
//! stopped process holds up no other.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::sockopt::socket_peercred;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::geteuid;

use super::member::{GROUP_SIZE, GroupId, Member, Place};
use crate::port::ranges::PortRanges;

/// So many fit in a socket's name.
pub(super) const MOST_RANGES: usize = 6;
/// The connections of members that have come and gone stay in it too.
const BACKLOG: i32 = 1024;
/// A join holds the lock for about one such pause.
const LOCK_PAUSE: Duration = Duration::from_millis(10);
const LOCK_TRIES: usize = 50;

/// What a member says of itself in its socket's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    group: GroupId,
    place: Place,
    ports: PortRanges,
}

/// A place in a group. The fields close in this order, so the others hear before they are moved.
#[derive(Debug)]
pub(super) struct Membership {
    _name: OwnedFd,
    earlier: Vec<OwnedFd>,
    pub(super) member: Member,
    pub(super) ports: PortRanges,
}

impl Membership {
    /// Joins the largest group that has room for `ports`, or founds one. It gives up after a
    /// moment if other processes are joining.
    pub(super) fn join(ports: &PortRanges) -> io::Result<Option<Self>> {
        let Some(_lock) = lock()? else { return Ok(None) };
        let table = std::fs::read("/proc/thread-self/net/unix")?;
        let entries = entries(&String::from_utf8_lossy(&table));
        for group in open_groups(&entries, ports) {
            if let Some(membership) = Self::after(group, ports)? {
                return Ok(Some(membership));
            }
        }
        Self::after(&[], ports)
    }

    /// Takes the place after these members, unless their group has changed.
    fn after(others: &[Entry], ports: &PortRanges) -> io::Result<Option<Self>> {
        let Some(earlier) = others.iter().map(Entry::watch).collect() else { return Ok(None) };
        let group = others.first().map(|first| first.group);
        let member = match Member::join(group) {
            Err(_) if group.is_some() => return Ok(None),
            member => member?,
        };
        // The list can miss a member, such as one that is still closing its socket.
        let place = Place(others.len() as u8);
        if group.is_some() && !member.has_place(place)? {
            return Ok(None);
        }
        member.steer(others.iter().map(|other| &other.ports).chain([ports]))?;
        let entry = Entry { group: member.group()?, place, ports: ports.clone() };
        let name = claim(&entry.name())?;
        rustix::net::listen(&name, BACKLOG)?;
        Ok(Some(Self { _name: name, earlier, member, ports: entry.ports }))
    }

    /// The place is lost as soon as one of these is readable.
    pub(super) fn earlier(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.earlier.iter().map(AsFd::as_fd)
    }
}

impl Entry {
    fn name(&self) -> String {
        format!("{}{}/{}/{}", prefix(), self.group.0, self.place.0, self.ports)
    }

    /// Reads what follows the prefix.
    fn parse(text: &str) -> Option<Self> {
        let mut fields = text.splitn(3, '/');
        let (group, place) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        let ports = PortRanges::parse(fields.next()?)?;
        Some(Self { group: GroupId(group), place: Place(place), ports })
    }

    /// Connects to the member. Anyone can take a name, so only our own user's counts.
    fn watch(&self) -> Option<OwnedFd> {
        let (socket, address) = socket_for(&self.name()).ok()?;
        rustix::net::connect(&socket, &address).ok()?;
        (socket_peercred(&socket).ok()?.uid == geteuid()).then_some(socket)
    }
}

fn prefix() -> String {
    format!("uwarp/fanout/{}/", geteuid().as_raw())
}

fn socket_for(name: &str) -> Result<(OwnedFd, SocketAddrUnix), Errno> {
    let (family, flags) = (AddressFamily::UNIX, SocketFlags::NONBLOCK);
    let socket = rustix::net::socket_with(family, SocketType::STREAM, flags, None)?;
    Ok((socket, SocketAddrUnix::new_abstract_name(name.as_bytes())?))
}

fn claim(name: &str) -> Result<OwnedFd, Errno> {
    let (socket, address) = socket_for(name)?;
    rustix::net::bind(&socket, &address).map(|()| socket)
}

/// One process joins at a time, so that no program replaces a newer one.
fn lock() -> io::Result<Option<OwnedFd>> {
    for _ in 0..LOCK_TRIES {
        match claim(&format!("{}lock", prefix())) {
            Err(Errno::ADDRINUSE) => std::thread::sleep(LOCK_PAUSE),
            lock => return Ok(Some(lock?)),
        }
    }
    Ok(None)
}

/// The entries in the kernel's list of Unix sockets, by group and place.
fn entries(table: &str) -> Vec<Entry> {
    const NAME_COLUMN: usize = 7;
    let prefix = format!("@{}", prefix());
    let names = table.lines().filter_map(|row| row.split_whitespace().nth(NAME_COLUMN));
    let entries = names.filter_map(|name| Entry::parse(name.strip_prefix(&prefix)?));
    // The list repeats a name for each connection to it.
    Vec::from_iter(entries.collect::<BTreeSet<_>>())
}

/// The groups that are whole, and have room for a member with these ports. The largest is first.
fn open_groups<'a>(entries: &'a [Entry], ports: &PortRanges) -> Vec<&'a [Entry]> {
    let suits =
        |(entry, place): (&Entry, u8)| entry.place == Place(place) && !entry.ports.overlaps(ports);
    let is_open =
        |group: &&[Entry]| group.len() < GROUP_SIZE.into() && group.iter().zip(0..).all(suits);
    let mut groups: Vec<_> = entries.chunk_by(|a, b| a.group == b.group).filter(is_open).collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers of the groups that a process with port 80 would try, given these names.
    fn tried(names: &[String]) -> Vec<u16> {
        let row = |name| format!("0: 00000002 00000000 00010000 0001 01 7 @{}{name}\n", prefix());
        let entries = entries(&names.iter().map(row).collect::<String>());
        let groups = open_groups(&entries, &PortRanges::covering([80..=80], 1));
        groups.iter().map(|group| group[0].group.0).collect()
    }

    #[test]
    fn the_largest_group_comes_first() {
        let names = ["3/0/1-1,", "9/1/", "9/0/2-7,", "9/1/", "lock", "4/x/", "5/0/9"];
        assert_eq!(tried(&names.map(str::to_owned)), [9, 3]);
    }

    #[test]
    fn a_group_is_passed_over_if_it_is_full_or_broken_or_has_the_port() {
        let full = (0..GROUP_SIZE).map(|place| format!("1/{place}/"));
        let others = ["2/0/", "2/2/", "3/0/1-1,", "3/0/2-2,", "4/0/70-90,", "5/0/81-90,"];
        assert_eq!(tried(&full.chain(others.map(str::to_owned)).collect::<Vec<_>>()), [5]);
    }

    #[test]
    fn the_longest_entry_fits_in_a_name() {
        let ranges = (1..=MOST_RANGES as u16).map(|step| step * 10_000..=step * 10_000);
        let ports = PortRanges::covering(ranges, MOST_RANGES);
        let name = format!("uwarp/fanout/{}/{}/{GROUP_SIZE}/{ports}", u32::MAX, u16::MAX);
        assert!(SocketAddrUnix::new_abstract_name(name.as_bytes()).is_ok());
    }
}
