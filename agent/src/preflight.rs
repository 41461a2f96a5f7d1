//! `paddock-agent check`: finds what would fail on this host at the start or at the first apply.
//!
//! `Config::load` has already found what is wrong on any host. Nothing here runs a configured
//! command, changes a file in dest or disturbs an agent that is running. What cannot be known, as
//! when systemd or the servers do not answer, is a warning.

use crate::config::{Action, Argv, Config, JobConfig, Origin, Overlap, Target, resolve};
use crate::disk;
use crate::service::{Systemd, check_executable, is_unit_directory};
use anyhow::{Context, Result};
use paddock_render::{Verdict, dry_run};
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::time::Duration;

const HTTP_TIMEOUT: Duration = Duration::from_secs(5);
/// Enough of `/metrics` to reach one of the agent's own.
const MAX_METRICS_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Findings {
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

pub async fn check(config: &Config) -> Findings {
    let mut findings = overlaps(config);
    let start = check_start(config);
    findings.errors.extend(start.iter().map(|error| format!("{error:#}")));
    let systemd = Systemd::default();
    for job in &config.jobs {
        findings.check_job(config, job);
        if let Some(reload) = &job.reload
            && let Target::Unit(unit) = &reload.target
        {
            findings.check_unit(config, &systemd, unit, reload.action == Action::Reload).await;
        }
    }
    for registration in &config.registrations {
        if let Some(argv) = registration.health.as_ref().and_then(|health| health.command.as_ref())
        {
            findings.check_command(config, &registration.path, "health.command", argv);
        }
        if let Some(unit) = &registration.unit {
            findings.check_unit(config, &systemd, unit, false).await;
        }
    }
    findings.check_chroot(config).await;
    findings
}

/// What would make `Agent::start` fail. It blocks.
pub fn check_start(config: &Config) -> Vec<anyhow::Error> {
    let mut errors = Vec::new();
    if !config.jobs.is_empty() {
        errors.extend(disk::check_state_dir(&config.state_dir).err());
    }
    if let Some(address) = &config.http {
        errors.extend(check_http(address.trim(), config.http_tls.is_some()).err());
    }
    errors
}

pub fn overlaps(config: &Config) -> Findings {
    let mut findings = Findings::default();
    for (index, job) in config.jobs.iter().enumerate() {
        if job.swaps_away(&config.state_dir) || job.may_write_below(&config.state_dir) {
            let dest = &job.dest;
            findings.errors.push(format!("state_dir is inside {dest:?}; move one of them"));
        }
        for overlap in config.jobs[..index].iter().filter_map(|earlier| job.overlap(earlier)) {
            match overlap {
                Overlap::Conflict(reason) => findings.errors.push(reason),
                Overlap::Possible(reason) => findings.warnings.push(reason),
            }
        }
    }
    findings
}

/// The address may be taken by an agent, since `systemctl reload` checks while one is running.
fn check_http(address: &str, has_tls: bool) -> Result<()> {
    match TcpListener::bind(address) {
        Err(error) if error.kind() == ErrorKind::AddrInUse && (has_tls || is_agent(address)) => {
            Ok(())
        }
        bound => {
            bound.map(drop).with_context(|| format!("cannot listen on {address}; change http"))
        }
    }
}

fn is_agent(address: &str) -> bool {
    let mut answer = String::new();
    // An error only cuts the answer short.
    let _ = TcpStream::connect(address).and_then(|mut stream| {
        stream.set_read_timeout(Some(HTTP_TIMEOUT))?;
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
        stream.take(MAX_METRICS_BYTES).read_to_string(&mut answer)
    });
    answer.contains("paddock_agent_connected")
}

impl Findings {
    fn check_job(&mut self, config: &Config, job: &JobConfig) {
        let name = &job.name;
        let mut warnings = Vec::new();
        if let Err(error) = disk::check_dest(job, &config.state_dir, &mut warnings) {
            self.errors.push(format!("{name}: dest {:?}: {error:#}", job.dest));
        }
        self.warnings.extend(warnings.iter().map(|warning| format!("{name}: {warning}")));
        if let Origin::Template { file, output, .. } = &job.origin {
            if resolve(file) == resolve(&job.dest).join(output) {
                self.errors.push(format!("{name}: dest is the template itself; choose another"));
            }
            self.check_template(config, file);
        }
        if job.timeout.is_zero() {
            self.errors.push(format!("{name}: no command can end in 0s; raise timeout"));
        }
        if let Origin::Mirror { allow: Some(allow), .. } = &job.origin
            && !allow.iter().any(|glob| glob.can_match())
        {
            self.errors.push(format!(
                r#"{name}: allow matches no file; give names relative to the source, as in "*.conf""#
            ));
        }
        let reload = job.reload.as_ref().and_then(|reload| match &reload.target {
            Target::Command(argv) => Some(argv),
            Target::Unit(_) => None,
        });
        let health = job.health.as_ref().and_then(|health| health.command.as_ref());
        for (key, argv) in
            [("check", job.check.as_ref()), ("command", reload), ("health.command", health)]
        {
            if let Some(argv) = argv {
                self.check_command(config, name, key, argv);
            }
        }
    }

    fn check_template(&mut self, config: &Config, file: &Path) {
        let name = file.display().to_string();
        let text = match std::fs::read_to_string(file) {
            Ok(text) => text,
            Err(error) => return self.errors.push(format!("cannot read {name}: {error}")),
        };
        match dry_run(&name, text, &config.host, &config.labels) {
            Verdict::Passes => {}
            Verdict::MayFail(failure) => {
                self.warnings.push(format!("{failure} (in a trial with empty znodes)"));
            }
            Verdict::Fails(failure) => self.errors.push(failure.message),
        }
    }

    fn check_command(&mut self, config: &Config, table: &str, key: &str, argv: &Argv) {
        let has_staged = |word: &String| word.contains("{staged}");
        if has_staged(&argv.program) || (key != "check" && argv.arguments.iter().any(has_staged)) {
            let reason = "{staged} is replaced only in the arguments of check; write the path";
            return self.errors.push(format!("{table}: {key}: {reason}"));
        }
        let program = Path::new(&argv.program);
        if program.is_relative() && argv.program.contains('/') {
            let reason = "is relative to the agent's working directory; give its full path";
            self.warnings.push(format!("{table}: {key}: {program:?} {reason}"));
        }
        let Err(reason) = check_executable(&argv.program) else { return };
        let may_be_installed = |job: &JobConfig| {
            let name = resolve(program).strip_prefix(resolve(&job.dest)).map(Path::to_owned);
            name.is_ok_and(|name| job.permissions.is_executable(&name.to_string_lossy()))
        };
        let arrives_later = program.is_absolute()
            && !program.exists()
            && config.jobs.iter().any(|job| may_be_installed(job));
        self.add(arrives_later, format!("{table}: {key}: {reason}"));
    }

    async fn check_unit(&mut self, config: &Config, systemd: &Systemd, unit: &str, reloads: bool) {
        match systemd.state(unit).await.map(|state| state.load_error) {
            Err(fault) => self.warnings.push(format!("{unit} is not checked: {}", fault.reason())),
            Ok(Some(error)) => {
                let may_be_pushed = config.jobs.iter().any(|job| is_unit_directory(&job.dest));
                self.add(may_be_pushed, error.describe(unit));
            }
            Ok(None) if reloads && systemd.can_reload(unit).await == Ok(false) => {
                self.errors.push(format!(r#"{unit} cannot reload; set action = "restart""#));
            }
            Ok(None) => {}
        }
    }

    /// A server accepts a session whose chroot is missing, and then refuses all its writes.
    async fn check_chroot(&mut self, config: &Config) {
        let Some(chroot) = config.chroot() else { return };
        let client = match paddock_client::connect(&config.session).await {
            Ok(client) => client,
            Err(error) => {
                return self.warnings.push(format!("the chroot {chroot} is not checked: {error}"));
            }
        };
        if let Ok(None) = client.check_stat("/").await {
            self.errors.push(format!(
                "the chroot {chroot} does not exist; correct servers, or run paddock create -p {chroot}"
            ));
        }
        paddock_client::close(client).await;
    }

    fn add(&mut self, is_warning: bool, finding: String) {
        if is_warning { &mut self.warnings } else { &mut self.errors }.push(finding);
    }
}
