//! Loads `usage.catalog`, and keeps it fresh. The last good one stays in force.

use std::time::Duration;

use anyhow::Context;
use spanway_processors::{Catalog, Chain, ChainConfig, UsageConfig};
use spanway_settings::ClientTls;

const MAX_BYTES: usize = 64 << 20;
const RETRY_INTERVAL: Duration = Duration::from_secs(30);

fn source(config: &ChainConfig) -> Option<&str> {
    config.find::<UsageConfig>()?.catalog.as_deref()
}

fn is_url(source: &str) -> bool {
    source.starts_with("http://") || source.starts_with("https://")
}

/// A catalog in a file is read at once, so that a wrong one is a mistake in the configuration.
pub fn build_chain(config: &ChainConfig) -> anyhow::Result<Chain> {
    let chain = Chain::new(config)?;
    if let Some((path, catalog)) = source(config).filter(|source| !is_url(source)).zip(chain.catalog()) {
        let load = || catalog.replace(&std::fs::read(path)?);
        load().with_context(|| format!("processors.usage.catalog: cannot use {path}"))?;
    }
    Ok(chain)
}

/// The task that refreshes the catalog of `chain`, which takes over from `before`.
pub fn keep_fresh(
    config: &ChainConfig,
    chain: &Chain,
    before: &Chain,
) -> Option<impl Future<Output = ()> + use<>> {
    let (source, catalog) = (source(config)?.to_owned(), chain.catalog()?.clone());
    let interval = config.find::<UsageConfig>()?.catalog_refresh.0.max(Duration::from_millis(100));
    if let Some(before) = before.catalog().filter(|_| is_url(&source)) {
        catalog.inherit(before);
    }
    Some(async move {
        let mut in_force = Vec::new();
        loop {
            let refreshed = refresh(&source, &catalog, &mut in_force).await;
            if let Err(error) = &refreshed {
                tracing::warn!("cannot refresh usage.catalog, so the prices in force stay: {error:#}");
            }
            tokio::time::sleep(if refreshed.is_ok() { interval } else { interval.min(RETRY_INTERVAL) }).await;
        }
    })
}

async fn refresh(source: &str, catalog: &Catalog, in_force: &mut Vec<u8>) -> anyhow::Result<()> {
    let json = if is_url(source) { download(source).await? } else { tokio::fs::read(source).await? };
    if json != *in_force {
        let catalog = catalog.clone();
        *in_force = tokio::task::spawn_blocking(move || catalog.replace(&json).map(|()| json)).await??;
        tracing::info!("loaded the prices of usage.catalog");
    }
    Ok(())
}

async fn download(url: &str) -> anyhow::Result<Vec<u8>> {
    let tls = ClientTls::default().build(url.starts_with("https://"))?;
    let client =
        reqwest::Client::builder().tls_backend_preconfigured(tls).timeout(Duration::from_secs(60)).build()?;
    let response = client.get(url).send().await.and_then(reqwest::Response::error_for_status);
    let (mut response, mut json) = (response.map_err(reqwest::Error::without_url)?, Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        anyhow::ensure!(json.len() + chunk.len() <= MAX_BYTES, "it is larger than 64 MiB");
        json.extend_from_slice(&chunk);
    }
    Ok(json)
}
