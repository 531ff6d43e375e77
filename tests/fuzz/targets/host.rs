//! What the host hands us: netlink messages, ARP and neighbour advertisements, and settings.

#![no_main]

// These are private to `neigh`, so their sources are compiled here, beside the names they use.
#[allow(dead_code)]
#[path = "../../../neigh/src/linux/decode.rs"]
mod decode;
#[allow(dead_code)]
#[path = "../../../neigh/src/linux/fib.rs"]
mod fib;
#[allow(dead_code)]
#[path = "../../../neigh/src/linux/packets.rs"]
mod packets;

use std::ffi::CString;
use std::time::Duration;

use arbitrary::Arbitrary;
use control::{SETTINGS, Settings};
use neigh::*;
use netlink_packet_core::Parseable;
use netlink_packet_route::route::RouteMessage;

#[derive(Arbitrary, Debug)]
enum Input<'a> {
    Datagram(&'a [u8]),
    /// A netlink message whose attributes have their right lengths.
    Message {
        kind: u8,
        header: &'a [u8],
        attributes: Vec<(u8, &'a [u8])>,
    },
    Arp(&'a [u8]),
    Advertisement(&'a [u8]),
    Setting {
        which: u8,
        value: &'a [u8],
    },
    Misspelt(&'a [u8]),
}

fn read_message(kind: u16, body: &[u8]) {
    decode::notices(kind, body, &mut Vec::new());
    decode::rule(body);
    fib::entry(body);
    fib::nexthop(body);
    decode::gso_limits(body, [192, 0, 2, 1].into());
    if let Ok(answer) = RouteMessage::parse(body) {
        decode::route_metrics(&answer);
        _ = decode::route(&answer, &Flow::to(([192, 0, 2, 1], 7471).into()));
    }
}

/// Reads the settings with one variable set. `setenv` would keep every value for good.
fn read_settings(name: &[u8], value: &[u8]) {
    let (Ok(key), Ok(entry)) = (CString::new(name), CString::new([name, b"=", value].concat()))
    else {
        return;
    };
    // SAFETY: no other thread reads the environment, and the entry leaves it before it is freed.
    unsafe { libc::putenv(entry.as_ptr().cast_mut()) };
    match Settings::from_env() {
        Ok(settings) => assert!(settings.timeout >= Duration::from_millis(100)),
        Err(error) => assert!(error.to_string().as_bytes().starts_with(name)),
    }
    Settings::unknown_names().iter().for_each(|unknown| drop(unknown.to_string()));
    // SAFETY: as above.
    unsafe { libc::unsetenv(key.as_ptr()) };
}

libfuzzer_sys::fuzz_target!(
    // SAFETY: no other thread runs yet.
    init: unsafe { libc::clearenv() },
    |input: Input| match input {
        Input::Datagram(bytes) => {
            decode::messages(bytes).for_each(|it| read_message(it.message_type(), it.payload()));
        }
        Input::Message { kind, header, attributes } => {
            let mut body = header.to_vec();
            for (kind, value) in attributes {
                body.extend([4 + value.len() as u16, kind.into()].map(u16::to_ne_bytes).concat());
                body.extend(value);
                body.resize(body.len().next_multiple_of(4), 0);
            }
            read_message(kind.into(), &body);
        }
        Input::Arp(bytes) => _ = packets::read_arp(IfIndex(2), bytes),
        Input::Advertisement(bytes) => _ = packets::read_advertisement(IfIndex(2), bytes),
        Input::Setting { which, value } => {
            read_settings(SETTINGS[usize::from(which) % SETTINGS.len()].name.as_bytes(), value);
        }
        Input::Misspelt(name) if name.contains(&b'=') => {}
        Input::Misspelt(name) => read_settings(&[b"UWARP_", name].concat(), b"on"),
    }
);
