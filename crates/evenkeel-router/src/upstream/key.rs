//! Keys: the one that is stored for a deployment, and the ones that callers bring.

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use secrecy::ExposeSecret;

use super::deployment::KeySource;
use super::key_file::KeyFile;
use evenkeel_core::ConfigError;
use evenkeel_core::pipeline::KeyOwner;
use evenkeel_core::secrets::{Secret, may_carry_key};

pub(crate) enum Key {
    None,
    Caller,
    Stored(Forms),
    File(KeyFile),
}

/// A key as each kind of header carries it.
#[derive(Clone)]
pub(crate) struct Forms {
    bare: HeaderValue,
    bearer: HeaderValue,
    /// Set if the key is ours, and not a caller's.
    _secret: Option<Secret>,
}

impl Key {
    pub(crate) fn new(source: KeySource) -> Result<Self, ConfigError> {
        Ok(match source {
            KeySource::None => Self::None,
            KeySource::Caller => Self::Caller,
            KeySource::Value(key) => Self::Stored(
                Forms::stored(key.expose_secret()).map_err(|problem| ConfigError::new("api_key", problem))?,
            ),
            KeySource::File(path) => {
                let unusable =
                    |problem| ConfigError::new("api_key_file", format!("{} {problem}", path.display()));
                Self::File(KeyFile::open(&path).map_err(unusable)?)
            }
        })
    }

    pub(crate) fn is_stored(&self) -> bool {
        matches!(self, Self::Stored(_) | Self::File(..))
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::None, Self::None) | (Self::Caller, Self::Caller) => true,
            (Self::Stored(ours), Self::Stored(theirs)) => ours.bare == theirs.bare,
            (Self::File(ours), Self::File(theirs)) => ours.path == theirs.path,
            _ => false,
        }
    }

    /// The stored key as a value for `header`.
    pub(crate) fn value(&self, header: &HeaderName) -> Option<HeaderValue> {
        let pick =
            |forms: &Forms| if header == AUTHORIZATION { forms.bearer.clone() } else { forms.bare.clone() };
        match self {
            Self::None | Self::Caller => None,
            Self::Stored(forms) => Some(pick(forms)),
            Self::File(file) => Some(pick(&file.last())),
        }
    }
}

impl Forms {
    pub(crate) fn stored(key: &str) -> Result<Self, String> {
        let forms = Self::new(key)?;
        Ok(Self { _secret: Some(Secret::in_header(&forms.bare)), ..forms })
    }

    fn new(key: &str) -> Result<Self, String> {
        let key = key.trim_start_matches('\u{feff}').trim();
        if key.is_empty() || !key.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
            return Err("must hold one key, on one line, in printable ASCII".into());
        }
        let secret = |text: &str| sensitive(text).ok_or("cannot be sent in a header");
        Ok(Self { bare: secret(key)?, bearer: secret(&format!("Bearer {key}"))?, _secret: None })
    }
}

/// The key that a caller sent in any SDK's way, as a value for `header`.
pub(crate) fn callers_key(
    headers: &HeaderMap,
    query: Option<&str>,
    header: &HeaderName,
) -> Option<HeaderValue> {
    let names = ["x-api-key", "x-goog-api-key", "api-key", "authorization"];
    let in_headers = names.into_iter().find_map(|name| headers.get(name)?.to_str().ok());
    let key = in_headers.or_else(|| query?.split('&').find_map(|pair| pair.strip_prefix("key=")))?;
    let forms = Forms::new(key.strip_prefix("Bearer ").unwrap_or(key)).ok()?;
    Some(if header == AUTHORIZATION { forms.bearer } else { forms.bare })
}

/// A header value that `Debug` hides and HTTP/2 never indexes.
pub(crate) fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// Whether a header is one in which providers take their keys.
fn is_key_header(name: &HeaderName) -> bool {
    let name = name.as_str();
    matches!(name, "authorization" | "x-amz-security-token" | "ocp-apim-subscription-key")
        || matches!(name, "x-auth-token" | "x-access-token" | "x-api-token")
        || name.ends_with("api-key")
        || name.ends_with("apikey")
}

/// Whether a part of a caller's query looks like a secret. Tokens for paging and `metadata[NAME]` do not.
pub(crate) fn is_key_parameter(pair: &str) -> bool {
    let name = pair.split('=').next().unwrap_or(pair).to_ascii_lowercase();
    let is_harmless = ["page", "next", "continuation", "[", "%5b"].iter().any(|part| name.contains(part));
    is_providers_key(pair) || (may_carry_key(&name) && !is_harmless)
}

fn is_providers_key(pair: &str) -> bool {
    let name = pair.split('=').next().unwrap_or(pair);
    // An escaped name could spell any of them.
    name.contains('%') && !name.contains("%5B")
        || ["key", "api_key", "api-key", "apikey", "access_token"]
            .iter()
            .any(|key| name.eq_ignore_ascii_case(key))
}

/// Stands for the account that a caller's key belongs to. Cookies change too often to be part of it.
/// A fleet's members name their gates by it, so it must not change.
pub(crate) fn callers_account(headers: &HeaderMap, query: Option<&str>) -> KeyOwner {
    let names_account = |name: &HeaderName| is_key_header(name) || picks_account(name);
    let in_headers =
        headers.iter().filter(|(name, _)| names_account(name)).map(|(_, value)| value.as_bytes());
    let in_query =
        query.unwrap_or_default().split('&').filter(|pair| is_providers_key(pair)).map(str::as_bytes);
    let mut parts: Vec<_> = in_headers.chain(in_query).collect();
    parts.sort_unstable();
    KeyOwner::Caller(digest(parts))
}

/// The account of a stored key, of which a caller may still pick a part.
pub(crate) fn stored_account(headers: &HeaderMap, is_overridden: impl Fn(&HeaderName) -> bool) -> KeyOwner {
    let picks = headers.iter().filter(|(name, _)| picks_account(name) && !is_overridden(name));
    let mut parts: Vec<_> = picks.map(|(_, value)| value.as_bytes()).collect();
    parts.sort_unstable();
    if parts.is_empty() { KeyOwner::Deployment } else { KeyOwner::Project(digest(parts)) }
}

/// Whether a header chooses among the accounts that one key can reach, each with limits of its own.
fn picks_account(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "openai-organization" | "openai-project" | "anthropic-workspace-id" | "x-goog-user-project"
    )
}

/// A cryptographic hash of a list, so that no two lists can be made to share one.
pub(crate) fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u128 {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
    }
    let mut first_half = [0; 16];
    first_half.copy_from_slice(&hasher.finalize().as_bytes()[..16]);
    u128::from_le_bytes(first_half)
}

/// The path and query, less any key in the query.
pub fn without_keys(uri: &http::Uri) -> String {
    let pairs = uri.query().into_iter().flat_map(|query| query.split('&'));
    match pairs.filter(|pair| !is_key_parameter(pair)).collect::<Vec<_>>().join("&") {
        query if query.is_empty() => uri.path().to_owned(),
        query => format!("{}?{query}", uri.path()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_callers_account_is_as_version_1_of_the_fleet_names_it() {
        let headers = HeaderMap::from_iter([(AUTHORIZATION, HeaderValue::from_static("Bearer k"))]);
        assert_eq!(
            format!("{:x}", callers_account(&headers, Some("key=q&alt=sse")).id()),
            "15f836ee91d0a0ab6df00fcbf80554ec"
        );
    }
}
