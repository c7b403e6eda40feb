//! Which proxy to use, from the environment's variables as the providers' SDKs read them.

use std::net::Ipv6Addr;

use evenkeel_core::secrets::Secret;
use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

use crate::origin::port;

#[derive(Default)]
pub struct Proxies {
    all: String,
    http: String,
    https: String,
    no: String,
    _passwords: Vec<Secret>,
}

impl Proxies {
    /// A variable's lower-case name wins over its upper-case one.
    pub fn new(variable: impl Fn(&str) -> Option<String>) -> Self {
        let read = |name: &str| variable(name).or_else(|| variable(&name.to_uppercase())).unwrap_or_default();
        let [all, http, https] = ["all_proxy", "http_proxy", "https_proxy"].map(read);
        let passwords = [&all, &http, &https].into_iter().flat_map(|url| password_in(url)).collect();
        Self { all, http, https, no: read("no_proxy"), _passwords: passwords }
    }

    pub fn for_uri(&self, uri: &Uri) -> Option<Intercept> {
        let exempt: Vec<_> = self.no.split(',').filter_map(|entry| host_in(entry.trim(), uri)).collect();
        if exempt.contains(&"*") {
            return None;
        }
        let matcher = Matcher::builder().all(&self.all).http(&self.http).https(&self.https);
        matcher.no(exempt.join(",")).build().intercept(uri)
    }
}

/// As it is written, and as it is sent.
fn password_in(url: &str) -> Vec<Secret> {
    let proxy = Matcher::builder().all(url).build().intercept(&Uri::from_static("http://provider.invalid/"));
    let sent = proxy.as_ref().and_then(Intercept::basic_auth).map(Secret::in_header);
    Secret::in_url(url).into_iter().chain(sent).collect()
}

/// The host, domain or network in an entry of `NO_PROXY`, unless the entry is for another scheme or port.
fn host_in<'a>(entry: &'a str, uri: &Uri) -> Option<&'a str> {
    let entry = match entry.split_once("://") {
        Some((scheme, rest)) if scheme == "all" || Some(scheme) == uri.scheme_str() => {
            rest.trim_end_matches('/')
        }
        Some(_) => return None,
        None => entry,
    };
    let with_port = entry.rsplit_once(':').filter(|_| entry.parse::<Ipv6Addr>().is_err());
    let host = match with_port.and_then(|(host, port)| Some((host, port.parse::<u16>().ok()?))) {
        Some((host, named)) => (named == port(uri)).then_some(host)?,
        None => entry,
    };
    Some(host.strip_prefix("*.").unwrap_or(host).trim_matches(['[', ']']))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy_for(url: &str, variables: &[(&str, &str)]) -> Option<String> {
        let find = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned());
        Proxies::new(find).for_uri(&url.parse().unwrap()).map(|proxy| proxy.uri().to_string())
    }

    #[test]
    fn no_proxy_takes_every_form_that_the_sdks_take() {
        for (no_proxy, url, is_direct) in [
            ("*", "http://127.0.0.1:9/", true),
            ("a.example, *", "https://[::1]/", true),
            ("a.example", "https://api.a.example/", true),
            ("a.example", "https://nota.example/", false),
            ("*.a.example", "https://api.a.example/", true),
            ("a.example:443", "https://a.example/", true),
            ("127.0.0.1:9", "http://127.0.0.1:9/", true),
            ("127.0.0.1:9", "http://127.0.0.1:10/", false),
            ("http://a.example", "http://a.example/", true),
            ("http://a.example", "https://a.example/", false),
            ("::1", "http://[::1]:9/", true),
            ("[::1]:9", "http://[::1]:9/", true),
            ("127.0.0.0/8", "http://127.0.0.2/", true),
            ("", "http://127.0.0.1/", false),
        ] {
            let proxy = proxy_for(url, &[("ALL_PROXY", "proxy.example:1"), ("NO_PROXY", no_proxy)]);
            assert_eq!(proxy.is_none(), is_direct, "{no_proxy} for {url}");
        }
    }

    #[test]
    fn the_lower_case_variable_wins() {
        let variables = [("HTTP_PROXY", "upper.example:1"), ("http_proxy", "lower.example:1")];
        assert_eq!(proxy_for("http://a.example/", &variables).unwrap(), "http://lower.example:1/");
    }
}
