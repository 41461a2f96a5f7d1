//! Reads the files that real programs wrote: the golden files, and those of `record_seeds.py`.

use std::path::Path;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const GOLDEN: &str = "../../server/core/tests/golden/v1";
pub const GOLDEN_PEERS: &str = "../../server/core/tests/golden/v1/peers";
pub const CLIENTS: &str = "seeds/clients";
pub const ZOOKEEPER: &str = "seeds/zookeeper";

/// The name and content of each file whose name begins with `prefix`, in the order of the names.
pub fn files(directory: &str, prefix: &str) -> Vec<(String, Vec<u8>)> {
    let directory = Path::new(ROOT).join(directory);
    let mut files = Vec::new();
    for entry in directory.read_dir().expect("the recordings are in the repository").flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(prefix) {
            files.push((name, std::fs::read(entry.path()).expect("a recording is readable")));
        }
    }
    assert!(!files.is_empty(), "{} has no {prefix}*", directory.display());
    files.sort();
    files
}

pub fn contents(directory: &str, prefix: &str) -> impl Iterator<Item = Vec<u8>> + use<> {
    files(directory, prefix).into_iter().map(|(_, content)| content)
}
