//! The encoding of a set's znodes, apart from the bodies of files.

use crate::error::Error;

/// Panics on a map whose keys are not text. None of a set's types has one.
pub fn to_json(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("the value has only text keys")
}

pub fn from_json<T>(path: &str, data: &[u8]) -> Result<T, Error>
where
    T: serde::de::DeserializeOwned,
{
    serde_json::from_slice(data)
        .map_err(|error| Error::invalid(path, format!("not what Paddock wrote: {error}")))
}
