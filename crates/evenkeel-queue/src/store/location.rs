//! Where a store is.

use std::convert::Infallible;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use evenkeel_config::Config;
use evenkeel_store::sql::Address;

/// A SQLite file or a PostgreSQL database. It is shown without the password.
#[derive(Clone, PartialEq, Eq)]
pub enum Location {
    File(PathBuf),
    Postgres(String),
}

impl Location {
    /// `[batch] store`, if it is set. A relative path starts at the config file.
    pub fn configured(config: &Config) -> Option<Self> {
        let text = config.file.batch.store.as_ref()?;
        if text.contains("://") { text.parse().ok() } else { Some(Self::File(config.resolve(text))) }
    }

    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            Self::Postgres(_) => None,
        }
    }

    pub(super) fn address(&self) -> anyhow::Result<Address<'_>> {
        match self {
            Self::Postgres(url) => Ok(Address::Postgres(url)),
            Self::File(path) => {
                anyhow::ensure!(
                    !path.to_string_lossy().contains("://"),
                    "a store is a file's path or a postgres:// URL"
                );
                Ok(Address::Sqlite(path))
            }
        }
    }
}

impl FromStr for Location {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(match text.split_once("://") {
            Some(("postgres" | "postgresql", _)) => Self::Postgres(text.to_owned()),
            _ => Self::File(text.into()),
        })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::File(path) => path.to_string_lossy(),
            Self::Postgres(url) => url.into(),
        };
        let Some((scheme, rest)) = text.split_once("://") else { return f.write_str(&text) };
        // A password may stand in the query as well as before the host.
        let (account, address) = rest.rsplit_once('@').unwrap_or(("", rest));
        if account.contains('?') {
            return write!(f, "{scheme}://...");
        }
        let user = account.split(':').next().unwrap_or_default();
        let address = address.split('?').next().unwrap_or_default();
        write!(f, "{scheme}://{user}{}{address}", if user.is_empty() { "" } else { "@" })
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_never_shown() {
        for (url, shown) in [
            ("postgres://ann:s3cret@db:5432/jobs", "postgres://ann@db:5432/jobs"),
            ("postgresql://db/jobs?password=s3cret", "postgresql://db/jobs"),
            ("postgres://db/jobs?password=x@s3cret", "postgres://..."),
            ("mysql://ann:s3@cret@db/jobs", "mysql://ann@db/jobs"),
            ("runs/queue.db", "runs/queue.db"),
        ] {
            assert_eq!(url.parse::<Location>().unwrap().to_string(), shown);
        }
    }
}
