//! A server and a client in one process.

use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};

use super::*;

fn own_answers(timeout: Duration) -> Vec<Answer> {
    let mut answers = query_all(timeout).unwrap();
    answers.retain(|answer| answer.pid == std::process::id());
    answers
}

#[test]
fn a_server_is_silent_until_served_then_reports_at_any_size_and_vanishes() {
    let listener = |port| Listener { local: ([192, 0, 2, 1], port).into(), backlog: 8, pending: 0 };
    let report =
        Report { pid: 7, listeners: (1..50_000).map(listener).collect(), ..Report::default() };
    let server = Server::bind().unwrap();
    server.serve(|| panic!("nobody asked")).unwrap();

    let unserved = own_answers(Duration::from_millis(20));
    assert!(matches!(unserved[..], [Answer { report: Err(QueryError::Silent), .. }]));
    server.serve(Report::default).unwrap();

    let client = thread::spawn(|| own_answers(Duration::from_secs(10)));
    while !client.is_finished() {
        let pause = Duration::from_millis(10).try_into().unwrap();
        poll(&mut [PollFd::new(&server, PollFlags::IN)], Some(&pause)).unwrap();
        server.serve(|| report.clone()).unwrap();
    }
    assert_eq!(client.join().unwrap().remove(0).report.unwrap(), report);

    drop(server);
    assert!(own_answers(Duration::ZERO).is_empty());
}

#[test]
fn the_report_of_the_first_release_is_still_read() {
    let json = r#"{"pid":7,"listeners":[],"connections":[{"local":"192.0.2.1:1",
        "remote":"192.0.2.2:2","qp_num":1,"qp_state":"RTS","tcp_state":"ESTABLISHED","mpa":null,
        "path":null,"rtt_us":5,"congestion_window":1,"send_window":1,"receive_window":1,
        "bytes_sent":9,"bytes_received":0,"retransmissions":0,"dst_changes":0,
        "last_dst_change":null}]}"#;
    let report: Report = serde_json::from_str(json).unwrap();
    assert_eq!(
        (report.connections[0].bytes_sent, report.objects, report.counters),
        (9, None, None)
    );
}
