//! An operation is one watch, set and fired. Its latency runs from the write to the event.

use crate::meter::{Meter, Report};
use crate::pool::{Message, Pool};
use crate::wire::{self, Op, Request, VALUE_BYTES};
use anyhow::{Context, Result, ensure};

pub fn run(pool: &mut Pool, meter: &mut Meter, path: &str, sessions: usize) -> Result<Report> {
    pool.open(sessions, path)?;
    let watch = Request::GetData { path, watch: true };
    (0..sessions).for_each(|session| pool.send(session, watch, 0));
    let mut version = 0;
    let mut watching = 0;
    let mut written = pool.now;
    while meter.running(pool.now)? {
        pool.poll_once(|pool, session, message| {
            let Message::Reply(reply) = message else {
                meter.record(written, pool.now);
                pool.send(session, watch, 0);
                return Ok(());
            };
            let mut body = reply.body()?;
            if reply.op == Op::GetData {
                wire::take_buffer(&mut body).context("a read returned no data")?;
                ensure!(wire::version(body)? == version, "a read after an event was stale");
                watching += 1;
            }
            if watching == sessions {
                version += 1;
                watching = 0;
                written = pool.now;
                pool.send(0, Request::SetData { path, data: &[b'v'; VALUE_BYTES] }, 0);
            }
            Ok(())
        })?;
    }
    meter.stop()
}
