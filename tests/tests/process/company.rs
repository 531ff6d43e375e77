//! Other things that live in the process: sanitizers, allocators, preloads and runtimes.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use uwarp_tests::*;

use crate::cases::{Cases, recent_libraries, source};

/// What a sanitizer says of one of the cases in `mistakes.c`.
fn report_of(sanitizer: &str, mistake: &str) -> Result<String> {
    let (cases, net) = (Cases::compile("mistakes.c", sanitizer)?, Pair::new()?);
    Ok(uwarp().spawn(&net.server, &cases.line(mistake))?.finish()?.stderr)
}

#[test]
fn address_sanitizer_reports_only_a_message_that_arrives_in_a_freed_buffer() -> Result<()> {
    Cases::compile("company.c", "-fsanitize=address")?.pass_on(&uwarp())?;
    let report = report_of("-fsanitize=address", "a_message_arrives_in_a_freed_buffer")?;
    assert!(report.contains("heap-use-after-free") && report.contains("WRITE of size"), "{report}");
    Ok(())
}

#[test]
fn thread_sanitizer_reports_only_the_programs_own_race() -> Result<()> {
    Cases::compile("company.c", "-fsanitize=thread")?.pass_on(&uwarp())?;
    let report = report_of("-fsanitize=thread", "two_threads_race_after_a_message")?;
    assert!(report.contains("unguarded") && report.contains("reported 1 warnings"), "{report}");
    Ok(())
}

#[test]
fn other_allocators_serve_the_provider() -> Result<()> {
    let cases = Cases::compile("company.c", "")?;
    ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"].iter().try_for_each(|allocator| {
        let uwarp = uwarp().with("LD_PRELOAD", allocator);
        // The loader only warns of a preload that it cannot find.
        let maps = uwarp.spawn(&Host::here(), "cat /proc/self/maps")?.succeed()?;
        assert!(maps.contains(allocator), "{maps}");
        cases.pass_on(&uwarp)
    })
}

/// Runs the command line that `host` makes for `company.c` as a library.
fn hosted(host: impl Fn(&Path) -> Result<String>) -> Result<()> {
    let library = Cases::compile("company.c", "-shared -fPIC -Wl,-Bsymbolic")?;
    let line = host(&library.program.path())?;
    assert_eq!(uwarp().spawn(&Host::new("host")?, &line)?.succeed()?, "verified\n");
    Ok(())
}

#[test]
#[ignore = "needs a large package"]
fn soak_a_go_program_trades_messages() -> Result<()> {
    hosted(|library| {
        let (mut go, program) = (Command::new("go"), library.with_file_name("host"));
        go.args(["build", "-o"]).arg(&program).arg(source("host.go")).env("CGO_LDFLAGS", library);
        Host::here().start(go)?.within(Duration::from_mins(3)).succeed()?;
        Ok(format!("'{}'", program.display()))
    })
}

#[test]
#[ignore = "needs a large package"]
fn soak_a_java_program_trades_messages() -> Result<()> {
    hosted(|library| {
        Ok(format!("java '{}' '{}'", source("Host.java").display(), library.display()))
    })
}

fn symbols(which: &str, library: &Path) -> Result<BTreeSet<String>> {
    let line = format!("nm -D --without-symbol-versions -j {which} '{}'", library.display());
    Ok(Host::here().run(&line)?.lines().map(String::from).collect())
}

#[test]
fn the_provider_calls_nothing_that_librspreload_replaces() -> Result<()> {
    let preload = recent_libraries()? + "/rsocket/librspreload.so";
    let replaced = symbols("--defined-only", preload.as_ref())?;
    let called = symbols("--undefined-only", &uwarp().path().with_file_name("libuwarp_verbs.so"))?;
    assert!(replaced.contains("socket") && called.contains("memcpy"));
    assert_eq!(&replaced & &called, BTreeSet::new(), "add these to provider/verbs/src/direct.rs");
    Ok(())
}

#[test]
fn the_provider_calls_only_the_cancellation_points_that_it_knows_of() -> Result<()> {
    /// POSIX's list, by glibc's names and without the calls that we have no use for.
    const POINTS: &str = "accept accept4 clock_nanosleep close connect epoll_pwait epoll_wait fcntl \
        fcntl64 fsync getrandom msync nanosleep open open64 openat openat64 pause poll ppoll pread64 \
        pselect pthread_cond_timedwait pthread_cond_wait pthread_join pwrite64 read readv recv recvfrom \
        recvmsg select sem_wait send sendmsg sendto sigwait sleep usleep waitpid write writev";
    let called = symbols("--undefined-only", &uwarp().path().with_file_name("libuwarp_verbs.so"))?;
    let points: Vec<_> = POINTS.split_whitespace().filter(|&it| called.contains(it)).collect();
    // The first is the standard library's, for a second `exit`, and a verb that destroys has the other.
    assert_eq!(
        points,
        ["pause", "pthread_cond_wait"],
        "add the others to provider/verbs/src/direct.rs"
    );
    Ok(())
}
