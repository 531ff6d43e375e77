//! The clock's promise is the whole process's, so this test has one to itself.

use std::thread::sleep;
use std::time::Duration;

use uwarp_clock::{Instant, skip_any_stop_after};

#[test]
fn a_reading_that_comes_far_too_late_goes_on_from_its_deadline() {
    let (start, second) = (Instant::now(), Duration::from_secs(1));
    skip_any_stop_after(Some(start));
    sleep(2 * second);
    let woken = Instant::now();
    assert!(woken - start < second && Instant::on_host() - start >= 2 * second);
    skip_any_stop_after(None);
    sleep(second / 2);
    assert!(woken.elapsed() >= second / 2);
}
