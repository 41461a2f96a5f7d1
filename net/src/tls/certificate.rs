//! What a certificate says of its holder, read as ZooKeeper reads it.

use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, Error};
use x509_parser::asn1_rs::ToDer;
use x509_parser::prelude::{AttributeTypeAndValue, X509Certificate};

/// The only attributes that RFC 2253, and so Java, writes by name.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

pub(super) fn parse<'a>(der: &'a CertificateDer) -> Result<X509Certificate<'a>, Error> {
    let parsed = x509_parser::parse_x509_certificate(der);
    Ok(parsed.map_err(|_| CertificateError::BadEncoding)?.1)
}

/// The id of the x509 scheme: the subject in RFC 2253's form, such as `CN=web-1,O=Example`.
pub fn subject(der: &CertificateDer) -> Option<String> {
    let certificate = parse(der).ok()?;
    let mut names = Vec::new();
    for name in certificate.subject().iter() {
        names.push(name.iter().map(attribute).collect::<Option<Vec<_>>>()?.join("+"));
    }
    names.reverse();
    Some(names.join(",")).filter(|subject| !subject.is_empty())
}

fn attribute(attribute: &AttributeTypeAndValue) -> Option<String> {
    let oid = attribute.attr_type().to_id_string();
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == oid).map(|(_, keyword)| *keyword);
    Some(match (keyword, attribute.as_str()) {
        (Some(keyword), Ok(text)) => format!("{keyword}={}", escape(text)),
        _ => {
            let encoded = hex::encode(attribute.attr_value().to_der_vec().ok()?);
            format!("{}=#{encoded}", keyword.unwrap_or(&oid))
        }
    })
}

fn escape(text: &str) -> String {
    let padding = [' ', '\r'];
    let inner =
        text.len() - text.trim_start_matches(padding).len()..text.trim_end_matches(padding).len();
    let mut escaped = String::new();
    for (at, character) in text.char_indices() {
        match character {
            '\0' => escaped += "\\00",
            _ if ",=+<>#;\"\\".contains(character) || !inner.contains(&at) => {
                escaped.extend(['\\', character]);
            }
            _ => escaped.push(character),
        }
    }
    escaped
}

/// By its alternative names, or by its common name if it has none.
pub fn is_for_host(der: &CertificateDer, host: &str) -> bool {
    let host = host.trim_matches(['[', ']']);
    let Ok(certificate) = parse(der) else { return false };
    if let Ok(None) = certificate.subject_alternative_name() {
        let mut names = certificate.subject().iter_common_name();
        return names.any(|name| name.as_str().is_ok_and(|name| name.eq_ignore_ascii_case(host)));
    }
    (ParsedCertificate::try_from(der).ok().zip(ServerName::try_from(host).ok()))
        .is_some_and(|(parsed, name)| rustls::client::verify_server_name(&parsed, &name).is_ok())
}
