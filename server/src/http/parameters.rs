//! Reads the parameters that the read-only routes share: pages, times, paths and kinds.
//!
//! Invariant: an empty parameter is the same as none, and a bad one is refused with its name.

use super::reply::{HttpError, parameter};
use paddock_core::ids::{MILLISECOND_US, SessionId};
use paddock_core::observe::record::HoldEnd;
use paddock_core::observe::views::{EndedKey, EndedQuery, Listing, tidy_path};
use paddock_net::http::Request;
use serde::Serialize;
use std::str::FromStr;
use std::time::{Duration, UNIX_EPOCH};

const DEFAULT_BUCKETS: usize = 120;
const MAX_BUCKETS: usize = 1000;
const DEFAULT_RANGE_MS: u64 = 60 * 60 * 1000;
/// The end of the year 9999. Later times are refused, so that no sum of times overflows.
const LATEST_MS: u64 = 253_402_300_799_000;

#[derive(Clone, Copy)]
pub(super) struct Parameters<'a>(pub &'a Request);

/// The time that a timeline shows, cut into buckets of equal length.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Range {
    pub since_ms: u64,
    pub until_ms: u64,
    pub bucket_ms: u64,
}

impl Range {
    /// The start of the bucket that a time is in. A time outside the range is in the nearest.
    pub fn bucket_of(self, time_ms: u64) -> u64 {
        let offset_ms = time_ms.min(self.until_ms - 1).saturating_sub(self.since_ms);
        self.since_ms + offset_ms - offset_ms % self.bucket_ms
    }
}

pub(super) fn now_ms() -> u64 {
    crate::clock::now().unix_us / MILLISECOND_US
}

impl Parameters<'_> {
    pub fn text(self, name: &str) -> Option<String> {
        parameter(self.0, name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    pub fn flag(self, name: &str) -> Option<bool> {
        parameter(self.0, name).map(|text| text != "false")
    }

    /// A znode's name may end in a space, so only slashes are removed.
    pub fn path(self) -> Option<String> {
        let path = parameter(self.0, "path").filter(|path| !path.is_empty())?;
        Some(if path.ends_with('/') { tidy_path(&path).to_owned() } else { path })
    }

    pub fn session(self) -> Result<Option<SessionId>, HttpError> {
        let bad = || HttpError::bad("session must be 0x and hex digits, or decimal");
        self.text("session").map(|id| SessionId::parse(&id).ok_or_else(bad)).transpose()
    }

    fn number(self, name: &str) -> Result<Option<usize>, HttpError> {
        let bad = |_| HttpError::bad(format!("{name} must be a whole number"));
        self.text(name).map(|text| text.parse().map_err(bad)).transpose()
    }

    pub fn offset(self, name: &str) -> Result<usize, HttpError> {
        Self::within_reach(name, self.number(name)?.unwrap_or(0))
    }

    /// For a list that reads its `cursor` itself.
    pub fn page(self, default_limit: usize) -> Result<Listing, HttpError> {
        Ok(Listing {
            filter: self.text("filter").unwrap_or_default(),
            offset: self.offset("offset")?,
            limit: self.number("limit")?.unwrap_or(default_limit).min(Listing::MAX_LIMIT),
        })
    }

    /// For a list whose `cursor` is an offset.
    pub fn listing(self, default_limit: usize) -> Result<Listing, HttpError> {
        let page = self.page(default_limit)?;
        let cursor = self.number("cursor").map_err(|_| bad_cursor())?.unwrap_or(0);
        let offset = Self::within_reach("offset", page.offset.saturating_add(cursor))?;
        Ok(Listing { offset, ..page })
    }

    fn within_reach(name: &str, offset: usize) -> Result<usize, HttpError> {
        let most = Listing::MAX_OFFSET;
        if offset > most {
            // A filter chooses the items of a list, and not the holders within an item.
            let advice = if name == "offset" { "; give a filter" } else { "" };
            return Err(HttpError::bad(format!("{name} must be at most {most}{advice}")));
        }
        Ok(offset)
    }

    pub fn cursor(self) -> Result<Option<EndedKey>, HttpError> {
        self.text("cursor").map(|text| EndedKey::parse(&text).ok_or_else(bad_cursor)).transpose()
    }

    fn time_ms(self, name: &str) -> Result<Option<u64>, HttpError> {
        let Some(text) = self.text(name) else { return Ok(None) };
        let millis = |duration: Duration| u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
        let ago = || Some(now_ms().saturating_sub(millis(humantime::parse_duration(&text).ok()?)));
        let dated = || humantime::parse_rfc3339_weak(&text).ok()?.duration_since(UNIX_EPOCH).ok();
        let time_ms = text.parse().ok().or_else(ago).or_else(|| dated().map(millis));
        time_ms.filter(|&time_ms| time_ms <= LATEST_MS).map(Some).ok_or_else(|| {
            HttpError::bad(format!(
                "{name} must be Unix milliseconds, a time in UTC such as 2026-01-31T08:00:00Z, or \
                 a duration such as 10m"
            ))
        })
    }

    pub fn range(self) -> Result<Range, HttpError> {
        // The present millisecond is included.
        let until_ms = self.time_ms("until")?.unwrap_or_else(|| now_ms() + 1);
        let since_ms = self.time_ms("since")?.unwrap_or(until_ms.saturating_sub(DEFAULT_RANGE_MS));
        if since_ms >= until_ms {
            return Err(HttpError::bad("since must be before until"));
        }
        let buckets = self.number("buckets")?.unwrap_or(DEFAULT_BUCKETS).clamp(1, MAX_BUCKETS);
        Ok(Range { since_ms, until_ms, bucket_ms: (until_ms - since_ms).div_ceil(buckets as u64) })
    }

    pub fn ended(self, default_limit: usize) -> Result<EndedQuery, HttpError> {
        let since_us = self.time_ms("since")?.unwrap_or(0) * MILLISECOND_US;
        let until_us = (self.time_ms("until")?.unwrap_or(LATEST_MS) + 1) * MILLISECOND_US - 1;
        if since_us > until_us {
            return Err(HttpError::bad("since must be before until"));
        }
        Ok(EndedQuery {
            listing: self.page(default_limit)?,
            cursor: self.cursor()?,
            since_us,
            until_us,
            ends: self.ends()?,
            lock: self.path(),
            session: self.session()?,
        })
    }

    fn words(self, name: &str) -> Vec<String> {
        let text = self.text(name).unwrap_or_default().to_lowercase();
        text.split(',').map(str::trim).filter(|word| !word.is_empty()).map(Into::into).collect()
    }

    fn ends(self) -> Result<Vec<&'static str>, HttpError> {
        let mut ends = Vec::new();
        for word in self.words("end") {
            let is_named = |end: &HoldEnd| end.name() == word || word == "lost" && end.is_lost();
            let named: Vec<_> = HoldEnd::ALL.into_iter().filter(is_named).collect();
            if named.is_empty() {
                let known = HoldEnd::ALL.map(HoldEnd::name).join(", ");
                return Err(HttpError::bad(format!("end must be lost, or some of {known}")));
            }
            ends.extend(named.into_iter().map(HoldEnd::name));
        }
        Ok(ends)
    }

    /// The kinds that a parameter names, with commas between them. With no parameter it is `all`.
    pub fn kinds<T>(self, name: &str, all: &[T]) -> Result<Vec<T>, HttpError>
    where
        T: FromStr + Serialize + Copy + PartialEq,
    {
        let named =
            self.words(name).iter().map(|word| word.parse().ok()).collect::<Option<Vec<T>>>();
        let named = named.ok_or_else(|| {
            let known = serde_json::to_string(all).unwrap_or_default();
            HttpError::bad(format!("{name} must be some of {known}, with commas between them"))
        })?;
        Ok(all.iter().copied().filter(|kind| named.is_empty() || named.contains(kind)).collect())
    }
}

pub(super) fn bad_cursor() -> HttpError {
    HttpError::bad("cursor must be what the page before gave as its next")
}
