use super::*;

const MIRROR: &str = "servers = ['zk:2181']\n[[mirror]]\nsource = '/a'\ndest = '/etc/a'\n";

fn error_for(more: &str) -> String {
    format!("{:#}", Config::parse("agent.toml", &format!("{MIRROR}{more}")).unwrap_err())
}

#[test]
fn a_mistake_is_named_with_its_place() {
    for (more, expected) in [
        ("chek = ['x']", r#"agent.toml:5: unknown key "chek"; did you mean "check"?"#),
        ("owner = 'no-such-user'", r#"agent.toml:5: unknown user "no-such-user""#),
        ("mode = '4755'", r#"agent.toml:5: "4755" is not a mode"#),
        ("check = []", "agent.toml:5: the command is empty"),
        ("health = { http = 'https://a/' }", "is not an http:// URL"),
        ("unit = 'a'\ncommand = ['b']", "give unit or command, not both"),
        ("[[mirror]]\nsource = '/a/b'\ndest = '/b'", "/a and /a/b nest"),
        ("install = 'swap'\n[[mirror]]\nsource = '/b'\ndest = '/etc/a/b'", "share a directory"),
        ("[[register]]\npath = '/s'\ndata = '{labels.ip}'", "a label that is not set"),
    ] {
        assert!(error_for(more).contains(expected), "{more}: {}", error_for(more));
    }
}

#[test]
fn a_mode_pattern_covers_what_is_below_it_and_the_longest_wins() {
    let modes = "mode = '0640'\nmodes = { 'tls/*' = '0600', 'tls/*.crt' = '0440' }";
    let config = Config::parse("agent.toml", &format!("{MIRROR}{modes}")).unwrap();
    let permissions = &config.jobs[0].permissions;
    let modes =
        ["a.conf", "tls/a.key", "tls/old/a.key", "tls/a.crt"].map(|n| permissions.file(n).mode);
    assert_eq!(modes, [0o640, 0o600, 0o600, 0o440].map(Some));
    assert_eq!(permissions.directory().mode, Some(0o750));
}

#[test]
fn drop_ins_override_settings_and_add_tables() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(directory.path().join(name), text).unwrap();
    std::fs::create_dir(directory.path().join("agent.d")).unwrap();
    write("agent.toml", &format!("\u{feff}host = 'a'\r\nlabels = {{ dc = 'ams' }}\r\n{MIRROR}"));
    write("agent.d/1.toml", "host = 'b'\n[[mirror]]\nsource = '/b'\ndest = 'b'");
    write("agent.d/2.toml", "host = 'c'\n[[register]]\npath = '/s'\ndata = '{host}.{labels.dc}'");
    write("agent.d/2.toml~", "not toml");

    let config = Config::load(&directory.path().join("agent.toml")).unwrap();
    assert_eq!(config.registrations[0].data, "c.ams");
    assert_eq!(config.jobs[1].dest, directory.path().join("b"));
}
