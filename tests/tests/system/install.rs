//! Each way of installing gives a uwarp that works without the checkout.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use uwarp_tests::*;

use crate::demo;

const BUILD_LIMIT: Duration = Duration::from_mins(15);

/// Runs a script in the checkout, with `$1` as a directory to work in.
fn script(text: &str, dir: &Path) -> Result<String> {
    let mut shell = Command::new("bash");
    shell.args(["-euo", "pipefail", "-c", text, "bash"]).arg(dir).current_dir(repository());
    shell.env("CARGO", env!("CARGO")).env("BUILT", uwarp().path());
    Host::here().start(shell)?.within(BUILD_LIMIT).succeed()
}

/// The demo, which runs rping and perftest, with empty directories over the checkout and its build.
fn works_alone(executable: &Path) -> Result<()> {
    let home = public_dir()?;
    let hide = r#"unshare -m sh -ec 'cd /; for dir in "$BUILD" "$CHECKOUT"; do
        mount -t tmpfs none "$dir"; done; exec "$@"' sh"#;
    let installed = Uwarp::at(executable).with("HOME", home.path()).with("XDG_CACHE_HOME", "");
    let installed = installed.with("BUILD", uwarp().path().with_file_name(""));
    demo::passes(&installed.with("CHECKOUT", repository()).through(hide))
}

#[test]
fn make_install_gives_a_movable_tree_and_uninstall_removes_it() -> Result<()> {
    let dir = public_dir()?;
    let make = r#"make --silent --old-file build UWARP="$BUILT" DESTDIR="$1" PREFIX=/opt/rdma"#;
    script(&format!("umask 077; {make} install"), dir.path())?;
    let odd = script(r#"find "$1" ! -type l \( -perm /6022 -o ! -perm -444 \)"#, dir.path())?;
    assert_eq!(odd, "", "these are setuid, writable by others or unreadable");

    let (prefix, moved) = (dir.path().join("opt/rdma"), dir.path().join("moved here"));
    fs::rename(&prefix, &moved)?;
    works_alone(&moved.join("bin/uwarp"))?;
    fs::rename(&moved, &prefix)?;

    assert_eq!(script(&format!(r#"{make} uninstall; find "$1" ! -type d"#), dir.path())?, "");
    Ok(())
}

#[test]
fn the_package_installs_with_a_manual_page_and_completions() -> Result<()> {
    let dir = public_dir()?;
    let unpack = r#"package=$(make --silent --old-file build UWARP="$BUILT" DEB_DIR="$1" deb)
        apt-get --simulate install "$package"
        dpkg-deb --field "$package" Depends
        dpkg-deb --extract "$package" "$1""#;
    assert_mentions(&script(unpack, dir.path())?, &["Inst uwarp", "libibverbs1", "librdmacm1"]);
    works_alone(&dir.path().join("usr/bin/uwarp"))?;

    let manual =
        script(r#"man --warnings -l "$1/usr/share/man/man1/uwarp.1.gz" 2>&1"#, dir.path())?;
    assert_mentions(&manual, &["uwarp doctor", "--watch", "UWARP_ALLOW", "EXAMPLES"]);
    assert!(!manual.contains("warning"), "{manual}");

    let complete = r#"source "$1/usr/share/bash-completion/completions/uwarp"
        COMP_WORDS=(uwarp st) COMP_CWORD=1; _uwarp uwarp st uwarp; echo "${COMPREPLY[@]}""#;
    assert_eq!(script(complete, dir.path())?, "status\n");
    Ok(())
}

#[test]
fn cargo_install_from_git_gives_one_executable_that_carries_its_libraries() -> Result<()> {
    let dir = public_dir()?;
    // A repository of the files as they are now, and a Cargo home that shares only the crates.
    // Optimising would add minutes and prove nothing about packaging.
    let install = r#"mkdir "$1/source" "$1/cargo"
        git ls-files -z --cached --others --exclude-standard |
            tar --create --null --files-from - --ignore-failed-read | tar --extract -C "$1/source"
        for shared in "${CARGO_HOME:-$HOME/.cargo}"/{registry,config*}; do
            if [ -e "$shared" ]; then ln -s "$shared" "$1/cargo/"; fi
        done
        cd "$1"
        git init --quiet --template= source
        git -C source add --all
        git -C source -c user.name=test -c user.email=test@example.com commit --quiet -m snapshot
        export CARGO_PROFILE_RELEASE_OPT_LEVEL=0 CARGO_PROFILE_RELEASE_LTO=off
        export CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16
        CARGO_HOME=$1/cargo "$CARGO" install --locked --git "file://$1/source" uwarp --root "$1"
        rm -rf source cargo"#;
    script(install, dir.path())?;
    works_alone(&dir.path().join("bin/uwarp"))
}
