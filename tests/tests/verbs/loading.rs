//! How the provider comes into a process, and how it stays out of the way.

use std::fs;
use std::path::Path;

use crate::prelude::*;

/// Runs `ibv_devinfo` on a copy of the system's libibverbs that claims another provider ABI.
fn devinfo_claiming_abi(number: &str) -> Result<uwarp_tests::Outcome> {
    let maps = fs::read_to_string("/proc/self/maps")?;
    std::hint::black_box(ibv_get_device_list as *const ());
    let path =
        maps.split_whitespace().find(|word| word.contains("/libibverbs.so")).expect("it is linked");
    let mut library = fs::read(path)?;
    for prefix in [&b"-rdmav"[..], b"verbs_register_driver_"] {
        let ends: Vec<_> = library
            .windows(prefix.len())
            .enumerate()
            .filter(|(_, text)| *text == prefix)
            .map(|(at, _)| at + prefix.len())
            .collect();
        ends.into_iter().for_each(|at| library[at..at + 2].copy_from_slice(number.as_bytes()));
    }
    let (dir, net) = (tempfile::tempdir()?, Pair::new()?);
    fs::write(dir.path().join("libibverbs.so.1"), library)?;
    uwarp().with("LD_LIBRARY_PATH", dir.path()).spawn(&net.client, "ibv_devinfo")?.finish()
}

#[test]
fn an_unknown_provider_abi_is_refused_in_one_line() -> Result<()> {
    let outcome = devinfo_claiming_abi("99")?;
    assert_eq!(outcome.stderr, format!("{}\nNo IB devices found\n", control::UNKNOWN_RDMA_CORE));
    Ok(())
}

#[test]
fn a_program_may_load_and_unload_libibverbs_itself() -> Result<()> {
    const PROGRAM: &str = r#"
        #include <assert.h>
        #include <dlfcn.h>
        #include <infiniband/verbs.h>
        #include <stdio.h>
        #define CALL(name) ((typeof(name) *)dlsym(library, #name))
        int main(void) {
            for (int round = 0; round < 2; round++) {
                assert(round || !dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD));
                void *library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
                struct ibv_device **devices = CALL(ibv_get_device_list)(NULL);
                struct ibv_context *context = CALL(ibv_open_device)(devices[0]);
                assert(CALL(ibv_create_comp_channel)(context));
                assert(CALL(ibv_dealloc_pd)(CALL(ibv_alloc_pd)(context)) == 0);
                puts(context->device->name);
                CALL(ibv_close_device)(context);
                dlclose(library);
            }
        }"#;
    assert_eq!(run_c(PROGRAM, "")?, "uwarp0\nuwarp0\n");
    Ok(())
}

#[test]
fn a_thread_that_waits_for_an_event_can_be_cancelled() -> Result<()> {
    const PROGRAM: &str = r#"
        #include <assert.h>
        #include <pthread.h>
        #include <rdma/rdma_cma.h>
        #include <stdio.h>
        #include <unistd.h>
        static struct rdma_event_channel *channel;
        static void *wait_for_event(void *unused) {
            struct rdma_cm_event *event;
            rdma_get_cm_event(channel, &event);
            return unused;
        }
        int main(void) {
            channel = rdma_create_event_channel();
            /* Some are cancelled on their way in, and some once they are blocked. */
            for (int round = 0; round < 200; round++) {
                pthread_t thread;
                void *result;
                pthread_create(&thread, NULL, wait_for_event, NULL);
                usleep(round % 2 ? round * 10 : 0);
                pthread_cancel(thread);
                pthread_join(thread, &result);
                assert(result == PTHREAD_CANCELED);
            }
            struct rdma_cm_id *id;
            assert(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0 && rdma_destroy_id(id) == 0);
            puts("usable");
        }"#;
    assert_eq!(run_c(PROGRAM, "-lrdmacm")?, "usable\n");
    Ok(())
}

#[test]
fn a_closed_channels_number_is_an_ordinary_descriptor_again() -> Result<()> {
    alone(|| {
        use std::io::{Read, Write};
        use std::os::fd::AsRawFd;

        let channel = Channel::new()?;
        let number = channel.fd();
        channel.close();
        let (mut near, mut far) = std::os::unix::net::UnixStream::pair()?;
        assert_eq!(near.as_raw_fd(), number);
        assert_eq!(ffi!(libc::write(number, c"plain".as_ptr().cast(), 5)), 5);
        near.write_all(b"!")?;
        let mut text = [0; 6];
        far.read_exact(&mut text)?;
        assert_eq!(&text, b"plain!");
        Ok(())
    })
}

#[test]
fn a_program_without_rdma_gets_neither_the_provider_nor_a_thread() -> Result<()> {
    let net = Pair::new()?;
    let text = uwarp().spawn(&net.client, "cat /proc/self/maps /proc/self/status")?.succeed()?;
    assert!(text.contains("libuwarp_preload") && text.contains("Threads:\t1\n"), "{text}");
    assert!(!text.contains("libuwarp_verbs") && !text.contains("libibverbs"), "{text}");
    Ok(())
}

/// Compiles a C program, runs it under uwarp, and returns its output.
fn run_c(source: &str, libraries: &str) -> Result<String> {
    let (dir, net) = (tempfile::tempdir()?, Pair::new()?);
    let program = Path::display(dir.path()).to_string() + "/program";
    fs::write(format!("{program}.c"), source)?;
    net.client.run(&format!("cc -pthread -o {program} {program}.c {libraries}"))?;
    uwarp().spawn(&net.client, &program)?.succeed()
}
