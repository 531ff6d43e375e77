//! Raw commands on a channel's descriptor, which no librdmacm would send.

use proptest::prelude::*;
use proptest::test_runner::{Config, TestRunner};

use crate::prelude::*;

const CREATE_ID: u32 = 0;
const SET_OPTION: u32 = 14;
const MIGRATE_ID: u32 = 18;

/// Where a command's pointer is, if it has one that is followed.
fn pointer_offset(command: u32) -> Option<usize> {
    match command {
        CREATE_ID => Some(8),
        1 | 5 | 11 | 12 | SET_OPTION | MIGRATE_ID => Some(0),
        _ => None,
    }
}

/// Mostly a word that means something: a small id or state, an address family, the port space.
fn word(random: u32) -> u32 {
    const LOOPBACK: u32 = u32::from_ne_bytes([127, 0, 0, 1]);
    let likely = [0, 0, 0, 0, 0, 0, 1, 1, 2, 2, 3, 10, 18, 0x106, LOOPBACK, 1 << 24, u32::MAX];
    likely.get(random as usize % 19).copied().unwrap_or(random)
}

/// A command number, its header's two sizes, and its body.
fn command() -> impl Strategy<Value = (u32, Option<u16>, u16, Vec<u32>)> {
    let body = (any::<[u32; 19]>(), 0usize..400)
        .prop_map(|(random, len)| random.map(word).into_iter().cycle().take(len.min(80)).collect());
    (
        0u32..26,
        prop::option::weighted(0.1, 0u16..400),
        (0u16..1024).prop_map(|out| out.min(512)),
        body,
    )
}

#[test]
fn arbitrary_commands_get_their_length_or_an_errno_and_stay_in_bounds() -> Result<()> {
    alone(|| {
        let config = Config { cases: 100, failure_persistence: None, ..Config::default() };
        let served = std::cell::RefCell::new(std::collections::BTreeSet::new());
        let outcome =
            TestRunner::new(config).run(&prop::collection::vec(command(), 0..60), |commands| {
                let channel = Channel::new()?;
                check(ffi!(libc::fcntl(channel.fd(), libc::F_SETFL, libc::O_NONBLOCK)))?;
                // Something for the commands to work on.
                channel.id()?;
                channel.listen((Ipv4Addr::LOCALHOST, 0).into())?;
                channel.resolve(LOOPBACK).unwrap();
                for (number, claimed, out, words) in commands {
                    let mut response = [0xa5u8; 1024];
                    let mut body: Vec<u8> =
                        words.iter().flat_map(|word| word.to_ne_bytes()).collect();
                    if let Some(pointer) =
                        pointer_offset(number).and_then(|at| body.get_mut(at..at + 8))
                    {
                        pointer.copy_from_slice(
                            &response.as_mut_ptr().expose_provenance().to_ne_bytes(),
                        );
                    }
                    let size = claimed.unwrap_or(body.len() as u16);
                    let bytes =
                        [&number.to_ne_bytes()[..], &size.to_ne_bytes(), &out.to_ne_bytes(), &body]
                            .concat();
                    match ffi!(libc::write(channel.fd(), bytes.as_ptr().cast(), bytes.len())) {
                        // A caught panic would be `EIO`.
                        -1 => prop_assert_ne!(errno(check(-1)), libc::EIO),
                        written => {
                            prop_assert_eq!(written, bytes.len() as isize);
                            served.borrow_mut().insert(number);
                        }
                    }
                    prop_assert!(response[out.into()..].iter().all(|&byte| byte == 0xa5));
                }
                channel.close();
                Ok(())
            });
        outcome.map_err(|failure| anyhow::anyhow!("{failure}"))?;
        assert!(served.borrow().len() >= 8, "too few commands got past the checks: {served:?}");
        let (a, b) = connected()?;
        a.greet(&b)
    })
}
