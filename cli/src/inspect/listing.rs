//! The filter and limit that the listing commands share.

use crate::output::note;

#[derive(clap::Args)]
pub struct Listing {
    /// Show only entries that contain this text
    filter: Option<String>,
    /// Show at most this many
    #[arg(short = 'n', long, default_value_t = 1000)]
    limit: usize,
}

impl Listing {
    pub fn query(&self) -> String {
        let filter = self.filter.as_deref().unwrap_or_default().as_bytes();
        let filter: String = form_urlencoded::byte_serialize(filter).collect();
        format!("filter={filter}&limit={}", self.limit)
    }

    pub fn note_if_truncated(&self, shown: usize) {
        if shown >= self.limit {
            note!("Only the first {shown} are shown; give a filter or a larger --limit.");
        }
    }
}
