//! zoo.cfg and the server's TOML.

use crate::Target;
use paddock_server::Config;

pub const TARGET: Target = Target { name: "configs", run, seeds };

fn run(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    // These keys have other files read, which a fuzzer must not choose.
    if ["dynamicConfigFile", "login.config", "\\u"].iter().any(|key| text.contains(key)) {
        return false;
    }
    Config::from_zoo_cfg("zoo.cfg", &text).is_ok() | Config::from_toml("server.toml", &text).is_ok()
}

fn seeds() -> Vec<Vec<u8>> {
    let zoo_cfg = "# note\r\ndataDir = none\nclientPort:2181\ntickTime=2000\nmaxSessionTimeout=-1\n\
        server.1=[::1]:1:2:participant;0.0.0.0:2181\njute.maxbuffer=0x100000\nsnapCount=\\\n 9\n\
        4lw.commands.whitelist=ruok, *\npaddock.lock.semaphore.3=/a/*/[bc]\nssl.clientAuth=want\n\
        enforce.auth.enabled=true\nenforce.auth.schemes=digest\nsslQuorum=false\n";
    let toml = "id = 2\nlisten = 'a:1'\n[limits]\nmin_session_timeout = '1s'\nrequest_bytes = 9\n\
        [[server]]\nid = 2\npeer = 'a:2'\n[[locks.pattern]]\npath = '/a/**'\nkind = 'mutex'\n";
    vec![zoo_cfg.into(), toml.into()]
}
