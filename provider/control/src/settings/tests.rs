//! Settings as a user would spell and misspell them.

use super::*;

fn with(name: &str, value: &str) -> Result<Settings, SettingError> {
    Settings::from_lookup(|asked| (asked == name).then(|| value.into()))
}

#[test]
fn the_documented_default_and_an_empty_value_change_nothing() {
    for setting in SETTINGS {
        assert_eq!(with(setting.name, setting.default), Ok(Settings::default()));
        assert_eq!(with(setting.name, " "), Ok(Settings::default()));
    }
}

#[test]
fn values_tolerate_case_spaces_and_synonyms() {
    for off in ["off", " OFF ", "0", "False", "no"] {
        assert!(!with("UWARP_CRC", off).unwrap().crc);
        assert!(!with("UWARP_LARGE_FPDUS", off).unwrap().large_fpdus);
        assert!(!with("UWARP_SPIN", off).unwrap().spin);
    }
    assert!(with("UWARP_MARKERS", "Yes").unwrap().markers);
    assert!(with("UWARP_NOTIFY", "DST").unwrap().notify_dst);
    assert_eq!(with("UWARP_LOG", "Debug ").unwrap().log, LevelFilter::Debug);
    assert_eq!(with("UWARP_LOG", "1").unwrap().log, LevelFilter::Info);
    for time in ["1.5", "1.5s", "1500 MS", "1s 500ms"] {
        assert_eq!(with("UWARP_TIMEOUT", time).unwrap().timeout, Duration::from_millis(1500));
    }
}

#[test]
fn a_malformed_value_is_named() {
    for setting in SETTINGS.iter().filter(|setting| setting.name != "UWARP_LOG_FILE") {
        let message = with(setting.name, "Maybe").unwrap_err().to_string();
        assert!(message.contains(setting.name) && message.contains("Maybe"), "{message}");
    }
    for time in ["0", "-1", "nan", "inf", "1e30", "25h"] {
        assert!(with("UWARP_TIMEOUT", time).is_err(), "{time}");
    }
    for list in [",", "192.0.2.0/33", "192.0.2.0/24,nonsense"] {
        assert!(with("UWARP_ALLOW", list).is_err(), "{list}");
    }
}

#[test]
fn a_log_file_keeps_its_case_and_turns_the_log_on() {
    let settings = with("UWARP_LOG_FILE", " /Logs/a b ").unwrap();
    assert_eq!((settings.log_file, settings.log), (Some("/Logs/a b".into()), LevelFilter::Info));
    let both = Settings::from_lookup(|name| name.starts_with("UWARP_LOG").then(|| "warn".into()));
    assert_eq!(both.unwrap().log, LevelFilter::Warn);
}

#[test]
fn an_allow_list_admits_only_its_networks() {
    let settings = with("UWARP_ALLOW", "192.0.2.0/25, 2001:DB8::1").unwrap();
    let allows = |peer: &str| settings.allows(peer.parse().unwrap());
    assert!(allows("192.0.2.127") && allows("::ffff:192.0.2.1") && allows("2001:db8::1"));
    assert!(!allows("192.0.2.128") && !allows("2001:db8::2"));
    assert!(Settings::default().allows([203, 0, 113, 1].into()));
}

#[test]
fn a_misspelt_name_gets_the_nearest_real_one() {
    let nearest = |name| unknown(name).map(|unknown| unknown.nearest);
    assert_eq!(nearest("UWARP_CRC32"), Some("UWARP_CRC"));
    assert_eq!(nearest("UWARP_LOG_LEVEL"), Some("UWARP_LOG"));
    assert_eq!(nearest("UWARP_LOGFILE"), Some("UWARP_LOG_FILE"));
    assert_eq!(nearest("uwarp_timeout"), Some("UWARP_TIMEOUT"));
    assert_eq!(nearest("UWARP_LG"), Some("UWARP_LOG"));
    assert_eq!(nearest("UWARP_LOG"), None);
    assert_eq!(nearest("PATH"), None);
}
