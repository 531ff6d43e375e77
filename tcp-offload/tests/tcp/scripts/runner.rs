//! Runs a script of segments in and out, in a notation like tcpdump's.
//!
//! | Line | Meaning |
//! |---|---|
//! | `< FLAGS START:END ack N OPTIONS` | The peer sends this. `<<` adds to the batch, so we do not answer yet |
//! | `> ...` | We send this next. Options that the line leaves out are not checked, except `sack` |
//! | `+N` | N milliseconds pass |
//! | `connect`, `write N`, `grain N`, `stall N`, `resume`, `lend B`, `close`, `abort`, `flush`, `prompt`, `reroute MTU` | The application acts |
//! | `ask` | The application prompts for an ACK, as soon as it may |
//! | `hints`, `patient B` | ACK hints are enabled, and PSH is shown from then on. The application waits for no ACK |
//! | `more B` | The application has more to write at once |
//! | `try`, `guess` | A trial of the path begins, or of a tentative one |
//! | `refuse` | The socket has no room for the next frame, and has room again at the next line |
//! | `metrics` | The path gets the script's metrics, which a new connection always has |
//! | `state S`, `read N`, `error E`, `cwnd N`, `min_rtt N`, `resent N`, `suspect B`, `feedback F`, `finished B` | These must hold |
//!
//! Numbers count from each side's SYN. Anything that we send must be on a `>` line.

use std::collections::VecDeque;

use clock::Instant;
use neigh::{Dst, Metrics, Mtu};
use uwarp_tcp_offload::{Checksum, Config, Connection, Ecn, Flags, Segment};

use crate::common::{Endpoint, dst, ms, pattern, payload, secret, segment, v4};
use crate::forge::Tcp;

/// So close to the wrap that most scripts cross it.
const PEER_SYN: u32 = u32::MAX - 150;
const LETTERS: [(char, Flags); 7] = [
    ('S', Flags::SYN),
    ('F', Flags::FIN),
    ('R', Flags::RST),
    ('P', Flags::PSH),
    ('.', Flags::ACK),
    ('E', Flags::ECE),
    ('W', Flags::CWR),
];

pub(crate) struct Script {
    pub(crate) end: Option<Endpoint>,
    pub(crate) config: Config,
    pub(crate) metrics: Metrics,
    refusing: bool,
    has_hints: bool,
    pub(crate) now: Instant,
    /// Our SYN's sequence number and timestamp.
    origin: Option<(u32, u32)>,
    /// Each frame that we have sent: its description, and its options.
    sent: VecDeque<(String, Vec<String>)>,
}

impl Script {
    pub(crate) fn new() -> Self {
        let config = Config { receive_window: 60_000, ..Config::default() };
        Self {
            end: None,
            config,
            metrics: Metrics::default(),
            refusing: false,
            has_hints: false,
            now: Instant::now().round_down(ms(1000).into()),
            origin: None,
            sent: VecDeque::new(),
        }
    }

    #[track_caller]
    pub(crate) fn run(mut self, script: &str) -> Self {
        for line in script.lines().map(str::trim).filter(|line| !line.is_empty()) {
            println!("{line}");
            if let Some(expected) = line.strip_prefix("> ") {
                self.expect(expected);
            } else {
                assert_eq!(self.sent.front(), None, "sent before `{line}`");
                self.act(line);
            }
        }
        assert_eq!(self.sent.front(), None, "sent at the end");
        self
    }

    /// Lets time pass in which no timer is served.
    pub(crate) fn pause(&mut self, millis: u32) {
        self.now += ms(millis.into());
    }

    /// The frame that a `<` line stands for.
    pub(crate) fn frame(&self, line: &str) -> Vec<u8> {
        let (our_syn, our_clock) = self.origin.unwrap_or_default();
        let ours = |text: &str| our_syn.wrapping_add(number(text));
        let mut words = line.split(' ');
        let letters = words.next().unwrap();
        let flags =
            LETTERS.iter().filter(|(letter, _)| letters.contains(*letter)).map(|pair| pair.1);
        let range = words.next().unwrap();
        let (start, end) = range.split_once(':').unwrap_or((range, range));
        let first = u64::from(number(start).saturating_sub(1));
        let mut tcp = Tcp {
            seq: PEER_SYN.wrapping_add(number(start)),
            flags: flags.collect(),
            window: 60_000,
            payload: pattern(first..first + u64::from(number(end) - number(start))),
            ..Tcp::default()
        };
        while let Some(word) = words.next() {
            let mut value = || words.next().unwrap();
            match word {
                "ack" => tcp.ack = ours(value()),
                "win" => tcp.window = number(value()) as u16,
                "mss" => tcp.options.extend((0x0204_0000 | number(value())).to_be_bytes()),
                "wscale" => tcp.options.extend([3, 3, number(value()) as u8]),
                "sackOK" => tcp.options.extend([4, 2]),
                "ts" => {
                    let (stamp, echo) = value().split_once('/').unwrap();
                    tcp.options.extend([8, 10]);
                    let words = [number(stamp), our_clock.wrapping_add(number(echo))];
                    tcp.options.extend(words.into_iter().flat_map(u32::to_be_bytes));
                }
                "sack" => {
                    let edges: Vec<u32> = value().split([':', ',']).map(ours).collect();
                    tcp.options.extend([5, 2 + 4 * edges.len() as u8]);
                    tcp.options.extend(edges.into_iter().flat_map(u32::to_be_bytes));
                }
                "marked" => {}
                _ => panic!("unknown word `{word}`"),
            }
        }
        tcp.frame(v4())
    }

    fn act(&mut self, line: &str) {
        let (verb, rest) = line.split_once(' ').unwrap_or((line, ""));
        let (path, key, now) = (dst(v4()), secret(1, self.now), self.now);
        let is_new = self.end.is_none();
        if verb == "refuse" {
            self.refusing = true;
            return;
        } else if verb == "connect" {
            self.end =
                Some(Endpoint::new(Connection::connect(v4(), &path, &self.config, &key, now)));
        } else if verb.starts_with('<') {
            let frame = self.frame(rest);
            let mut segment = segment(&frame, Checksum::Verify);
            if rest.ends_with("marked") {
                segment.ecn = Ecn::Congested;
            }
            let accept =
                || Endpoint::new(Connection::accept(&segment, &path, &self.config, &key, now));
            match &mut self.end {
                Some(end) => end.receive(&segment, now),
                None => self.end = Some(accept()),
            }
        } else if let Some(millis) = verb.strip_prefix('+') {
            self.wait_until(now + ms(number(millis).into()));
        } else {
            self.use_connection(verb, rest);
        }
        if is_new {
            self.use_connection("metrics", "");
        }
        if verb != "<<" {
            self.collect();
        }
    }

    fn use_connection(&mut self, verb: &str, value: &str) {
        let Endpoint { tcp, source, sink } = self.end.as_mut().unwrap();
        match verb {
            "write" => source.end += u64::from(number(value)),
            "metrics" => tcp.set_metrics(&self.metrics),
            "min_rtt" => assert_eq!(tcp.min_rtt(), ms(number(value).into()).into()),
            "resent" => assert_eq!(tcp.info().retransmissions.to_string(), value),
            "more" => source.has_more = value == "true",
            "grain" => source.grain = number(value).into(),
            "stall" => sink.limit = number(value).into(),
            "resume" => {
                sink.limit = u64::MAX;
                tcp.resume(sink);
            }
            "prompt" => tcp.expect_prompt_acks(),
            "hints" => {
                tcp.enable_ack_hints();
                self.has_hints = true;
            }
            "patient" => tcp.set_awaits_ack(value != "true"),
            "ask" => {
                self.now = tcp.prompt_deadline().map_or(self.now, |due| due.max(self.now));
                tcp.prompt_ack(self.now);
            }
            "lend" => tcp.lend_memory(value == "true"),
            "close" => tcp.close(),
            "abort" => tcp.abort(),
            "flush" => tcp.ack_now(),
            "reroute" => tcp.set_dst(&Dst { mtu: Mtu(number(value)), ..dst(v4()) }, self.now),
            "try" => tcp.try_dst(&dst(v4()), self.now),
            "guess" => {
                tcp.try_dst(&dst(v4()), self.now);
                tcp.mark_dst_tentative(self.now);
            }
            "feedback" => {
                let found = tcp.take_feedback().map_or("none".into(), |it| format!("{it:?}"));
                assert_eq!(found.split(' ').next(), Some(value));
            }
            "state" => assert_eq!(tcp.state().to_string(), value),
            "read" => assert_eq!(sink.read.to_string(), value),
            "error" => {
                assert_eq!(tcp.error().map_or("none".into(), |error| format!("{error:?}")), value)
            }
            "cwnd" => assert_eq!(tcp.info().cwnd.to_string(), value),
            "suspect" => assert_eq!(tcp.take_suspicion().to_string(), value),
            "finished" => assert_eq!(tcp.is_read_finished().to_string(), value),
            _ => panic!("unknown verb `{verb}`"),
        }
    }

    fn wait_until(&mut self, end: Instant) {
        while let Some(deadline) = self.end.as_ref().unwrap().tcp.poll_timeout()
            && deadline < end
        {
            self.now = deadline;
            self.collect();
        }
        self.now = end;
    }

    fn collect(&mut self) {
        if std::mem::take(&mut self.refusing) {
            let (_, refused) = self.end.as_mut().unwrap().poll_while(self.now, || false);
            return assert!(refused, "there is no frame to refuse");
        }
        for transmit in self.end.as_mut().unwrap().poll(self.now) {
            let frame = [transmit.header(), payload(&transmit)].concat();
            let description = self.describe(&segment(&frame, Checksum::Trusted));
            self.sent.push_back(description);
        }
    }

    fn describe(&mut self, segment: &Segment) -> (String, Vec<String>) {
        let options = segment.options;
        let clock = options.timestamps.map_or(0, |stamps| stamps.value);
        let start = segment.seq.0.wrapping_sub(self.origin.get_or_insert((segment.seq.0, clock)).0);
        let shown = if self.has_hints { segment.flags } else { segment.flags - Flags::PSH };
        let letters = LETTERS.iter().filter(|(_, flag)| shown.contains(*flag));
        let mut text = format!("{} {start}", letters.map(|pair| pair.0).collect::<String>());
        if !segment.payload.is_empty() {
            text += &format!(":{}", start as usize + segment.payload.len());
        }
        if segment.flags.contains(Flags::ACK) {
            text += &format!(" ack {}", segment.ack.0.wrapping_sub(PEER_SYN));
        }
        let blocks = options.sack.iter().flatten().map(|block| {
            format!(
                "{}:{}",
                block.start.0.wrapping_sub(PEER_SYN),
                block.end.0.wrapping_sub(PEER_SYN)
            )
        });
        if options.sack[0].is_some() {
            text += &format!(" sack {}", blocks.collect::<Vec<_>>().join(","));
        }
        let shown = |value: Option<u32>| value.map_or("no".into(), |value| value.to_string());
        let extras = vec![
            format!("win {}", segment.window),
            format!("mss {}", shown(options.mss.map(u32::from))),
            format!("wscale {}", shown(options.window_scale.map(u32::from))),
            format!("echo {}", shown(options.timestamps.map(|stamps| stamps.echo))),
            format!("sackOK {}", options.sack_permitted),
            format!("ect {}", segment.ecn == Ecn::Capable),
        ];
        (text, extras)
    }

    #[track_caller]
    fn expect(&mut self, line: &str) {
        let (text, extras) =
            self.sent.pop_front().unwrap_or_else(|| panic!("did not send `{line}`"));
        let mut rest = format!("{line} ");
        for extra in &extras {
            rest = rest.replace(&format!(" {extra} "), " ");
        }
        assert_eq!(text, rest.trim_end(), "with {extras:?}");
    }
}

fn number(text: &str) -> u32 {
    text.parse().unwrap_or_else(|_| panic!("`{text}` is not a number"))
}
