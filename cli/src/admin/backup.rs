//! `paddock backup`: downloads a backup. The target file is replaced only by a verified copy.

use crate::api::{ANSWER_TIMEOUT, Api};
use crate::options::Options;
use crate::output::{self, say};
use anyhow::{Context, Result, bail, ensure};
use http_body_util::BodyExt;
use hyper::Method;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use tokio::time::timeout;

#[derive(clap::Args)]
pub struct Args {
    /// Replaced only by a whole, verified backup, which only its owner can read
    file: PathBuf,
}

impl Args {
    pub async fn run(self, options: &Options) -> Result<()> {
        let name = self.file.display();
        let replaceable = self.file.metadata().map_or(true, |found| found.is_file());
        ensure!(replaceable, "{name} is not a regular file; name the file to write");
        let api = Api::find_as_admin(options).await?;
        let unwritable = || format!("cannot write {name}");
        let dir = self.file.parent().filter(|dir| *dir != Path::new("")).unwrap_or(Path::new("."));
        let mut partial = tempfile::NamedTempFile::new_in(dir).with_context(unwritable)?;

        let mut body = api.open(Method::GET, "/api/backup", String::new()).await?;
        let mut bytes = 0;
        while let Some(frame) = timeout(ANSWER_TIMEOUT, body.frame()).await.transpose() {
            let Ok(Ok(frame)) = frame else {
                bail!("the backup was cut short; {name} is as it was")
            };
            let data = frame.into_data().unwrap_or_default();
            partial.write_all(&data).with_context(unwritable)?;
            bytes += data.len() as u64;
        }
        paddock_server::verify_backup(partial.path())
            .with_context(|| format!("the backup arrived damaged; {name} is as it was"))?;

        partial.as_file().sync_all().with_context(unwritable)?;
        partial.persist(&self.file).with_context(unwritable)?;
        File::open(dir).and_then(|dir| dir.sync_all()).with_context(unwritable)?;
        if options.json {
            return output::json(&serde_json::json!({ "file": name.to_string(), "bytes": bytes }));
        }
        say!("Wrote and verified {name} ({}).", output::bytes(bytes))
    }
}
