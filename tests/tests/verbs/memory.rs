//! Registration, and what a region lets a peer do.

use crate::prelude::*;

const LOCAL_WRITE: ibv_access_flags = ibv_access_flags::IBV_ACCESS_LOCAL_WRITE;
const REMOTE_READ: ibv_access_flags = ibv_access_flags::IBV_ACCESS_REMOTE_READ;

#[test]
fn a_region_is_addressed_from_its_iova() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        for iova in [0, 0xdead_0000_0123] {
            let region = b.pd.register_at(Region::map(8192), 8192, iova, ALL_ACCESS)?;
            a.memory.write(0, &pattern(iova, 100));
            a.perform(Work::write(
                &[a.memory.sge(0..100)],
                Remote { address: iova + 5000, ..region.remote(0) },
            ))?;
            a.perform(Work::read(&[], region.remote(0)))?;
            assert_eq!(region.read(5000..5100), pattern(iova, 100));

            a.qp.receive(0, &[a.memory.sge(100..200)])?;
            b.perform(Work::send(&[region.sge(5000..5100)]))?;
            a.received.success()?;
            assert_eq!(a.memory.read(100..200), pattern(iova, 100));
        }
        Ok(())
    })
}

#[test]
fn registration_needs_no_memlock_limit() -> Result<()> {
    alone(|| {
        let pd = Pd::new()?;
        check(ffi!(libc::setrlimit(libc::RLIMIT_MEMLOCK, &zeroed())))?;
        pd.register(1 << 30, ALL_ACCESS)?;
        // Root may exceed the limit, so see that nothing was charged to it.
        let status = std::fs::read_to_string("/proc/self/status")?;
        let charged =
            status.lines().filter(|line| line.starts_with("VmLck") || line.starts_with("VmPin"));
        let kilobytes =
            charged.map(|line| line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap());
        assert!(kilobytes.sum::<u64>() < 1024, "{status}");
        Ok(())
    })
}

#[test]
fn registration_refuses_memory_that_is_unmapped_or_lacks_the_rights() -> Result<()> {
    alone(|| {
        let pd = Pd::new()?;
        let page = ffi!(libc::sysconf(libc::_SC_PAGESIZE)) as usize;
        // Writable, read-only, inaccessible, writable, unmapped.
        let start = Region::map(5 * page);
        let nth = |index: usize| start.wrapping_add(index * page);
        let register = |first, len, access| errno(pd.register_at(nth(first), len, 0, access));
        check(ffi!(libc::mprotect(nth(1).cast(), page, libc::PROT_READ)))?;
        check(ffi!(libc::mprotect(nth(2).cast(), page, libc::PROT_NONE)))?;
        check(ffi!(libc::munmap(nth(4).cast(), page)))?;

        assert_eq!(register(3, page + 1, REMOTE_READ), EFAULT);
        assert_eq!(register(3, page, ALL_ACCESS), 0);
        assert_eq!(register(0, 2 * page, REMOTE_READ), 0);
        assert_eq!(register(0, page + 1, LOCAL_WRITE), EFAULT);
        assert_eq!(register(0, 3 * page, REMOTE_READ), EFAULT);
        assert_ne!(register(0, usize::MAX, REMOTE_READ), 0);
        assert_eq!(register(0, page, ibv_access_flags::IBV_ACCESS_REMOTE_WRITE), EINVAL);
        Ok(())
    })
}

#[test]
fn a_peer_reaches_no_byte_that_it_was_not_granted() -> Result<()> {
    alone(|| {
        type Grant<'a> = &'a dyn Fn(&End) -> Result<(Region, Remote)>;
        let at = |region: Region, offset| {
            Ok((region.remote(offset), region)).map(|(remote, region)| (region, remote))
        };
        let grants: [(&str, Grant); 6] = [
            ("no rights", &|end| at(end.pd.register(64, LOCAL_WRITE)?, 0)),
            ("past the end", &|end| at(end.pd.register(64, ALL_ACCESS)?, 64)),
            ("another domain", &|_| at(Pd::new()?.register(64, ALL_ACCESS)?, 0)),
            ("deregistered", &|end| {
                at(
                    end.pd
                        .register(64, ALL_ACCESS)
                        .inspect(|region| region.deregister().unwrap())?,
                    0,
                )
            }),
            ("wrong key", &|end| {
                at(end.pd.register(64, ALL_ACCESS)?, 0)
                    .map(|(region, to)| (region, Remote { key: to.key ^ 1, ..to }))
            }),
            ("wrapping", &|end| {
                at(end.pd.register(64, ALL_ACCESS)?, 0)
                    .map(|(region, to)| (region, Remote { address: u64::MAX - 7, ..to }))
            }),
        ];
        let requests: [fn(ibv_sge, Remote) -> Work; 3] = [
            |sge, to| Work::write(&[sge], to),
            |sge, from| Work::read(&[sge], from),
            |sge, at| Work::fetch_add(sge, at, 1),
        ];
        for ((name, grant), (index, request)) in grants
            .iter()
            .flat_map(|grant| requests.iter().enumerate().map(move |request| (grant, request)))
        {
            let (a, b) = connected()?;
            let (region, remote) = grant(&b)?;
            a.memory.write(0, &[1; 8]);
            a.qp.post(request(a.memory.sge(0..8), remote))?;
            a.events.expect(RDMA_CM_EVENT_DISCONNECTED)?;
            assert_eq!(a.sent.any()?.status, IBV_WC_REM_ACCESS_ERR, "{name}, request {index}");
            assert_eq!(
                (region.read(0..64), a.memory.read(0..8)),
                (vec![0; 64], vec![1; 8]),
                "{name}"
            );
            a.destroy()?;
        }
        Ok(())
    })
}

#[test]
fn memory_is_never_touched_once_it_is_deregistered() -> Result<()> {
    alone(|| {
        for round in 0..16 {
            let (a, b) = connected()?;
            let regions =
                [a.pd.register(1 << 20, ALL_ACCESS)?, b.pd.register(1 << 20, ALL_ACCESS)?];
            let request = if round % 2 == 0 { Work::write } else { Work::read };
            (0..64).try_for_each(|_| {
                a.qp.post(request(&[regions[0].sge(0..1 << 20)], regions[1].remote(0)))
            })?;
            a.sent.success()?;
            let [near, far] = regions;
            let (victim, other) = if round % 4 < 2 { (near, far) } else { (far, near) };
            victim.deregister()?;
            victim.poison();
            (1..64).try_for_each(|_| a.sent.any().map(drop))?;
            other.deregister()?;
            a.destroy().and(b.destroy())?;
        }
        Ok(())
    })
}

#[test]
fn memory_is_never_touched_once_its_request_completes() -> Result<()> {
    let roles = Roles::new(&[("alone", &|| {
        let (a, b) = connected()?;
        for seed in 0..100 {
            let source = a.pd.register(200_000, ALL_ACCESS)?;
            source.write(0, &pattern(seed, 200_000));
            b.qp.receive(0, &[b.memory.sge(0..200_000)])?;
            a.perform(Work::send(&[source.sge(0..200_000)]))?;
            source.poison();
            b.received.success()?;
            assert!(b.memory.read(0..200_000) == pattern(seed, 200_000));
        }
        Ok(())
    })]);
    let net = Pair::new()?;
    // Loss makes TCP go back to bytes that it has sent before.
    net.client.run("nft 'add table netdev t; add chain netdev t c { type filter hook egress device lo priority 0; }; add rule netdev t c numgen random mod 20 0 drop'")?;
    roles.spawn(&uwarp(), &net.client, "alone")?.succeed().map(drop)
}
