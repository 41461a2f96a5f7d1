//! libFuzzer's entry. `tests/fuzz/run` builds and starts it.

#![no_main]

use paddock_fuzz::{TARGETS, Target};
use std::path::Path;
use std::sync::LazyLock;

/// Lists the targets and exits if none of them is named.
static CHOSEN: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        std::process::exit(if name.is_empty() { 0 } else { 2 })
    })
});

fn write_seeds() {
    let target = *CHOSEN;
    let Some(corpus) = std::env::var_os("FUZZ_SEEDS") else { return };
    std::fs::create_dir_all(&corpus).expect("the corpus is writable");
    for (number, seed) in (target.seeds)().iter().enumerate() {
        let file = Path::new(&corpus).join(format!("seed-{number}"));
        std::fs::write(file, seed).expect("the corpus is writable");
        if !(target.run)(seed) {
            eprintln!("seed {number} is refused");
        }
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    (CHOSEN.run)(input);
});
