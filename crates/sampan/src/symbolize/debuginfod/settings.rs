//! The environment variables of elfutils' client, as debuginfod-client-config(7) describes them.

use std::env;
use std::sync::Arc;
use std::time::Duration;

use ureq::tls::{RootCerts, TlsConfig};

#[derive(Clone)]
pub(super) struct Settings {
    pub agent: ureq::Agent,
    pub headers: Vec<(String, String)>,
    /// How long a server may stay silent.
    pub timeout: Duration,
    /// How long a file may take, with all its tries.
    pub longest: Duration,
    pub largest: u64,
    pub retries: u64,
}

impl Settings {
    pub fn from_environment() -> Self {
        let number = |name| env::var(name).ok()?.trim().parse::<i64>().ok();
        // Zero or less means no limit.
        let limit = |name, default| {
            Some(number(name).unwrap_or(default))
                .filter(|&it| it > 0)
                .map_or(u64::MAX, i64::cast_unsigned)
        };
        let seconds =
            |name, default| Duration::from_secs(limit(name, default).min(u32::MAX.into()));
        let longest = seconds("DEBUGINFOD_MAXTIME", 600);
        // rustls's default provider, aws-lc-rs, is a large C library and slow to build.
        #[allow(deprecated)]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("sampan/", env!("CARGO_PKG_VERSION")))
            .timeout_global(Some(longest));
        let file = env::var_os("DEBUGINFOD_HEADERS_FILE");
        let text = file.and_then(|path| std::fs::read_to_string(path).ok()).unwrap_or_default();
        let headers =
            text.trim_start_matches('\u{feff}').lines().filter_map(|it| it.split_once(':'));
        Settings {
            agent: config.build().into(),
            headers: headers
                .map(|(name, value)| (name.trim().into(), value.trim().into()))
                .collect(),
            timeout: seconds("DEBUGINFOD_TIMEOUT", 90),
            longest,
            largest: limit("DEBUGINFOD_MAXSIZE", 8 << 30),
            retries: number("DEBUGINFOD_RETRY_LIMIT").unwrap_or(2).try_into().unwrap_or(0),
        }
    }
}
