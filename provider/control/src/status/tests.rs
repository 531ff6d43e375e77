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
