//! Looks for rules that would answer our peers, and for NAT, which our own TCP bypasses.
//!
//! The kernel gets its own copy of each frame that uwarp receives. Dropping that copy is harmless,
//! but a rule that rejects it sends the peer a reset or an ICMP error.

use super::Finding;
use crate::programs;

pub(super) fn check() -> Vec<Finding> {
    let nftables = programs::ask("nft", &["list", "ruleset"]);
    let iptables = ["iptables-legacy-save", "ip6tables-legacy-save"].map(|tool| {
        // Asking would load the legacy modules where nothing uses them.
        let family = if tool.starts_with("ip6") { "ip6" } else { "ip" };
        let tables = std::fs::read(format!("/proc/net/{family}_tables_names")).ok()?;
        if tables.is_empty() { None } else { programs::ask(tool, &[]) }
    });
    if nftables.is_none() && iptables.iter().all(Option::is_none) {
        return vec![Finding::warning(
            "cannot read the rules",
            "run this as root, with nft installed",
        )];
    }
    let rules = (nftables.iter().flat_map(|ruleset| nftables_rejects(ruleset)))
        .chain(iptables.iter().flatten().flat_map(|saved| iptables_rejects(saved)));
    let remedy = "if it covers your RDMA ports, drop or accept them in an earlier rule";
    let all_rules = nftables.iter().chain(iptables.iter().flatten()).flat_map(|it| it.lines());
    let nat = all_rules.map(str::trim).find(|rule| translates(rule)).map(|rule| {
        Finding::warning(
            format!("uwarp's own TCP bypasses NAT rules, such as `{rule}`"),
            "if RDMA connections rely on them, set UWARP_TRANSPORT=kernel",
        )
    });
    let findings: Vec<_> = rules
        .map(|rule| Finding::warning(format!("`{rule}` may reset connections"), remedy))
        .chain(nat)
        .collect();
    if findings.is_empty() {
        vec![Finding::Fine("no rule rejects incoming TCP or translates addresses".into())]
    } else {
        findings
    }
}

fn nftables_rejects(ruleset: &str) -> impl Iterator<Item = &str> {
    let passes_us_by = |chain: &str| {
        ["hook forward", "hook output", "hook postrouting"].iter().any(|hook| chain.contains(hook))
    };
    (ruleset.split("\tchain ").skip(1))
        .filter(move |chain| !passes_us_by(chain))
        .flat_map(|chain| chain.lines().skip(1).map(str::trim))
        .filter(|rule| rejects_tcp(rule))
}

fn iptables_rejects(saved: &str) -> impl Iterator<Item = &str> {
    let passes_us_by = |rule: &str| rule.starts_with("-A FORWARD") || rule.starts_with("-A OUTPUT");
    saved.lines().filter(move |rule| !passes_us_by(rule) && rejects_tcp(rule))
}

fn has_word(rule: &str, word: &str) -> bool {
    rule.split([' ', '"']).any(|other| other.eq_ignore_ascii_case(word))
}

fn rejects_tcp(rule: &str) -> bool {
    has_word(rule, "reject") && (has_word(rule, "tcp") || !has_word(rule, "udp"))
}

fn translates(rule: &str) -> bool {
    // `ct status dnat` and `icmp type redirect` only match packets.
    let only_matches = ["status", "--ctstate", "type", "--icmp-type", "chain"];
    ["dnat", "snat", "masquerade", "redirect"].iter().any(|word| has_word(rule, word))
        && !only_matches.iter().any(|word| has_word(rule, word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_iptables_rules_that_can_answer_incoming_tcp_count() {
        let saved = "-A INPUT -p udp -j REJECT\n-A INPUT -j DROP\n-A FORWARD -j REJECT\n\
                     -A INPUT -p tcp -j REJECT --reject-with tcp-reset";
        let found: Vec<_> = iptables_rejects(saved).collect();
        assert_eq!(found, ["-A INPUT -p tcp -j REJECT --reject-with tcp-reset"]);
    }
}
