//! Signs a GET that has no query, with version 4 of AWS's signature.

use std::fmt::Write;
use std::time::SystemTime;

use data_encoding::HEXLOWER;
use ring::{digest, hmac};

/// An AWS login, and the region that a bucket is in.
pub struct Signer {
    /// The access key's id.
    pub key: String,
    /// The secret access key.
    pub secret: String,
    /// The region that the signature names.
    pub region: String,
}

impl Signer {
    /// Adds the signature to the headers, whose names must be in lower case. `path` is escaped.
    pub(crate) fn sign(
        &self,
        host: &str,
        path: &str,
        headers: &mut Vec<(String, String)>,
        now: SystemTime,
    ) {
        let time = humantime::format_rfc3339_seconds(now).to_string().replace(['-', ':'], "");
        let no_body = sha256("");
        headers.push(("host".into(), host.into()));
        headers.push(("x-amz-content-sha256".into(), no_body.clone()));
        headers.push(("x-amz-date".into(), time.clone()));
        headers.sort();

        // A proxy may change the other headers, and S3 does not require them to be signed.
        let signed =
            headers.iter().filter(|(name, _)| name == "host" || name.starts_with("x-amz-"));
        let names = signed.clone().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(";");
        let mut request = format!("GET\n{path}\n\n");
        for (name, value) in signed {
            let _ = writeln!(request, "{name}:{}", value.trim());
        }
        let request = sha256(&format!("{request}\n{names}\n{no_body}"));

        let scope = format!("{}/{}/s3/aws4_request", &time[..8], self.region);
        let statement = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{request}");
        let secret = format!("AWS4{}", self.secret).into_bytes();
        let signature = scope.split('/').chain([statement.as_str()]).fold(secret, |key, part| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
        });
        let (key, signature) = (&self.key, HEXLOWER.encode(&signature));
        let login = format!("Credential={key}/{scope}, SignedHeaders={names}");
        let value = format!("AWS4-HMAC-SHA256 {login}, Signature={signature}");
        headers.push(("authorization".into(), value));
    }
}

fn sha256(text: &str) -> String {
    HEXLOWER.encode(digest::digest(&digest::SHA256, text.as_bytes()).as_ref())
}
