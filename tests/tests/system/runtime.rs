//! The runtime directory: programs load code from it, so it must be safe, and it must heal.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use uwarp_tests::*;

use crate::support::*;

type Spoiler<'a> = &'a dyn Fn(&Path) -> std::io::Result<()>;

/// A uwarp with no home, whose first choice is `cache` and whose second is `fallback`.
fn homeless(cache: &Path, fallback: &Path) -> Uwarp {
    (uwarp().with("HOME", "/nonexistent").with("XDG_RUNTIME_DIR", ""))
        .with("XDG_CACHE_HOME", cache)
        .with("TMPDIR", fallback)
}

/// The sysfs that a program gets, once libibverbs has found the device in it.
fn working_sysfs(uwarp: &Uwarp) -> Result<PathBuf> {
    let line = "run -- sh -ec 'ibv_devices | grep -q uwarp0; printenv SYSFS_PATH'";
    Ok(output(uwarp, line)?.trim().into())
}

#[test]
fn many_first_runs_at_once_all_work_and_a_damaged_directory_heals() -> Result<()> {
    let cache = public_dir()?;
    let uwarp = uwarp().with("XDG_CACHE_HOME", cache.path());
    let host = Host::new("host")?;
    let racers: Result<Vec<_>> = (0..16).map(|_| uwarp.spawn(&host, "ibv_devices")).collect();
    for mut racer in racers? {
        assert_mentions(&racer.succeed()?, &["uwarp0"]);
    }
    let sysfs = working_sysfs(&uwarp)?;
    assert!(sysfs.starts_with(&cache));
    fs::remove_dir_all(sysfs.join("class/infiniband"))?;
    fs::write(sysfs.join("class/infiniband_verbs/abi_version"), "")?;
    fs::remove_file(sysfs.with_file_name("libuwarp_verbs.so"))?;
    assert_eq!(working_sysfs(&uwarp)?, sysfs);
    Ok(())
}

#[test]
fn a_place_that_another_user_controls_is_passed_over() -> Result<()> {
    let open_to_all = |dir: &Path| fs::set_permissions(dir, Permissions::from_mode(0o777));
    let give_away = |dir: &Path| chown(dir, Some(65534), None);
    let spoilers: [Spoiler<'_>; 5] = [
        &open_to_all,
        &give_away,
        &|cache| fs::create_dir(cache.join("uwarp")).and(open_to_all(&cache.join("uwarp"))),
        &|cache| fs::create_dir(cache.join("uwarp")).and(give_away(&cache.join("uwarp"))),
        &|cache| symlink(cache, cache.join("uwarp")),
    ];
    for (case, spoil) in spoilers.iter().enumerate() {
        let (cache, fallback) = (public_dir()?, public_dir()?);
        spoil(cache.path())?;
        let sysfs = working_sysfs(&homeless(cache.path(), fallback.path()))?;
        assert!(sysfs.starts_with(&fallback), "case {case} used {}", sysfs.display());
    }
    Ok(())
}

#[test]
fn a_missing_or_read_only_home_is_passed_over() -> Result<()> {
    let (home, fallback) = (public_dir()?, public_dir()?);
    let uwarp = homeless(Path::new(""), fallback.path());
    let missing = home.path().join("missing");
    assert!(working_sysfs(&uwarp.clone().with("HOME", &missing))?.starts_with(&fallback));
    assert!(!missing.exists());

    let read_only =
        r#"unshare -Urm sh -ec 'mount -t tmpfs -o ro,mode=755 none $HOME; exec "$@"' sh"#;
    let uwarp = uwarp.with("HOME", home.path()).through(read_only);
    assert!(working_sysfs(&uwarp)?.starts_with(&fallback));
    Ok(())
}

#[test]
fn an_executable_without_its_libraries_says_so() -> Result<()> {
    let (prefix, uwarp) = public_uwarp()?;
    fs::remove_dir_all(prefix.path().join("lib"))?;
    let outcome = outcome(&uwarp, "run -- true")?;
    assert_eq!(outcome.status.code(), Some(1));
    assert_mentions(&outcome.stderr, &["libuwarp_verbs.so", "make install"]);
    Ok(())
}
