//! The host's sysctls that say how a socket gets its port.

use std::ops::RangeInclusive;

/// Linux's default, for a host whose `/proc` is hidden.
const USUAL_RANGE: RangeInclusive<u16> = 32768..=60999;

/// The ports that may go to a socket that asks for any.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EphemeralPorts {
    range: RangeInclusive<u16>,
    reserved: Vec<RangeInclusive<u16>>,
}

impl Default for EphemeralPorts {
    fn default() -> Self {
        Self { range: USUAL_RANGE, reserved: Vec::new() }
    }
}

impl EphemeralPorts {
    /// Reads `ip_local_port_range` and `ip_local_reserved_ports`, which hold for IPv6 too.
    pub fn of_host() -> Self {
        Self::parse(&sysctl("ipv4/ip_local_port_range"), &sysctl("ipv4/ip_local_reserved_ports"))
    }

    fn parse(range: &str, reserved: &str) -> Self {
        let span = |(first, last): (&str, &str)| {
            let span = first.trim().parse().ok()?..=last.trim().parse().ok()?;
            Some(span).filter(|span: &RangeInclusive<u16>| !span.is_empty())
        };
        let reserved = reserved.split(',').map(|item| item.split_once('-').unwrap_or((item, item)));
        Self {
            range: range.split_once('\t').and_then(span).unwrap_or(USUAL_RANGE),
            reserved: reserved.filter_map(span).collect(),
        }
    }

    /// Whether `port` is one of them.
    pub fn contains(&self, port: u16) -> bool {
        self.range.contains(&port) && !self.reserved.iter().any(|span| span.contains(&port))
    }

    /// Each of them once, in a circle that starts after `previous`. A number from outside the
    /// range is wrapped into it, so a random one gives a random start.
    pub fn after(&self, previous: u16) -> impl Iterator<Item = u16> {
        let (first, count) = (usize::from(*self.range.start()), self.range.len());
        let start = usize::from(previous).wrapping_sub(first) % count;
        let circle = (1..=count).map(move |step| (first + (start + step) % count) as u16);
        circle.filter(|port| self.contains(*port))
    }
}

/// `bindv6only`: whether an IPv6 socket leaves IPv4 alone unless it is told otherwise.
pub fn binds_v6_only() -> bool {
    sysctl("ipv6/bindv6only").trim() == "1"
}

fn sysctl(name: &str) -> String {
    std::fs::read_to_string(format!("/proc/sys/net/{name}")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn goes_round_the_range_once_and_skips_what_is_reserved() {
        let ports = EphemeralPorts::parse("65528\t65535\n", "80,65529,65532-65534\n");
        assert!(ports.after(65530).eq([65531, 65535, 65528, 65530]));
        assert_eq!(ports.after(7).count(), 4);
    }

    #[test]
    fn unreadable_settings_give_the_default() {
        assert_eq!(EphemeralPorts::parse("", ""), EphemeralPorts::default());
    }
}
