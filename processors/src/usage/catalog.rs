//! List prices from genai-prices, found under the names that hosts and routers really send.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use foldhash::HashMap;
use genai_prices::{Calculator, PriceRequest, Usage, UsageKey};
use parking_lot::RwLock;

use super::counts::Counts;

const MAX_REMEMBERED_NAMES: usize = 4096;

/// Each provider: the conventions' name, the catalog's id, and other names that emitters give it.
#[rustfmt::skip]
const PROVIDERS: &[(&str, &str, &str)] = &[
    ("openai", "openai", "openai-codex"),
    ("anthropic", "anthropic", ""),
    ("azure.ai.openai", "azure", "azure az.ai.openai azure-openai azure_openai azure-openai-responses"),
    ("azure.ai.inference", "azure", "az.ai.inference azure_ai"),
    ("aws.bedrock", "aws", "aws amazon-bedrock bedrock aws_bedrock amazon_bedrock bedrock_converse"),
    ("gcp.gemini", "google", "google gemini google-gla google_genai google-gemini-cli google-antigravity"),
    ("gcp.vertex_ai", "google", "vertex vertex_ai vertexai google-vertex google_vertexai"),
    ("gcp.gen_ai", "google", ""),
    ("x_ai", "x-ai", "xai x-ai"),
    ("mistral_ai", "mistral", "mistral mistralai"),
    ("moonshot_ai", "moonshotai", "moonshotai moonshotai-cn kimi-coding"),
    ("minimax", "minimax", "minimax-cn"),
    ("fireworks", "fireworks", "fireworks_ai"),
];

/// These run models on the user's own machine, so no list price applies.
const LOCAL_RUNTIMES: [&str; 5] = ["ollama", "lmstudio", "llama.cpp", "vllm", "local"];
/// Tried in turn for a model whose name alone does not give its maker, as embedding models' do not.
const MAKERS: [&str; 6] = ["openai", "google", "cohere", "mistral", "aws", "perplexity"];

/// The conventions' name for a provider, given as `OpenAI` or `openai.responses` or the like.
pub fn conventional_name(given: &str) -> String {
    let given = given.to_lowercase();
    let head = given.split('.').next().unwrap_or_default();
    match provider_row(&given) {
        Some((name, ..)) => (*name).to_owned(),
        None if ["chat", "responses", "embedding", "completion"]
            .iter()
            .any(|api| given.ends_with(&format!(".{api}"))) =>
        {
            head.to_owned()
        }
        None => given,
    }
}

fn provider_row(name: &str) -> Option<&'static (&'static str, &'static str, &'static str)> {
    let find = |name: &str| {
        PROVIDERS.iter().find(|row| row.0 == name || row.2.split(' ').any(|other| other == name))
    };
    find(name).or_else(|| find(name.split('.').next()?)).filter(|_| !name.is_empty())
}

/// The price list in force. Clones share it.
#[derive(Clone, Default)]
pub struct Catalog(Arc<RwLock<Edition>>);

#[derive(Default)]
struct Edition {
    /// `None` stands for the built-in data.
    own: Option<Arc<Calculator>>,
    /// By provider and model as the span gave them. Finding a listing takes several searches.
    listings: HashMap<(String, String), Option<Listing>>,
}

/// A provider and model name that the catalog can price.
#[derive(Clone)]
pub struct Listing {
    own: Option<Arc<Calculator>>,
    provider: String,
    model: String,
    family: String,
}

impl Catalog {
    /// Replaces the data with a genai-prices file. If that is not valid, the old data stays.
    pub fn replace(&self, json: &[u8]) -> anyhow::Result<()> {
        let calculator = Calculator::from_json(json)?;
        anyhow::ensure!(calculator.providers().next().is_some(), "it lists no provider");
        *self.0.write() = Edition { own: Some(calculator.into()), ..Edition::default() };
        Ok(())
    }

    /// Takes the data that another has loaded.
    pub fn inherit(&self, other: &Self) {
        let own = other.0.read().own.clone();
        *self.0.write() = Edition { own, ..Edition::default() };
    }

    pub(super) fn listing(&self, provider: &str, model: &str) -> Option<Listing> {
        let names = (provider.to_owned(), model.to_owned());
        if let Some(known) = self.0.read().listings.get(&names) {
            return known.clone();
        }
        let mut edition = self.0.write();
        let found = search(&edition.own, &provider.to_lowercase(), model.trim());
        if edition.listings.len() >= MAX_REMEMBERED_NAMES {
            edition.listings.clear();
        }
        edition.listings.insert(names, found.clone());
        found
    }
}

/// Tries the named provider, then what the model's own name says.
fn search(own: &Option<Arc<Calculator>>, provider: &str, model: &str) -> Option<Listing> {
    let head = provider.split('.').next().unwrap_or_default();
    if LOCAL_RUNTIMES.iter().any(|name| [provider, head].contains(name)) {
        return None;
    }
    let id = |name| provider_row(name).map_or(name, |row| row.1);
    let attempt = |provider: Option<&str>, model: &str| {
        let usage = Usage::new();
        let mut request = PriceRequest::new(model, &usage);
        request.provider_id = provider;
        let price = own.as_deref().unwrap_or_else(|| Calculator::bundled()).calculate(&request).ok()?;
        Some(Listing {
            own: own.clone(),
            family: family(&price.model_id),
            provider: price.provider_id,
            model: model.to_owned(),
        })
    };
    // `anthropic/claude-x`, `openai:gpt-x`, `publishers/google/models/x`, an ARN, `x@20250101`
    let (prefix, rest) = model.split_once(['/', ':']).unwrap_or(("", model));
    let last = model.rsplit('/').next().unwrap_or(model);
    let undated = last.split('@').next().unwrap_or(last);
    let spellings = [model, rest, last, &last.replace('@', "-"), undated];
    let is_bedrock_id =
        ["anthropic.", "amazon.", "meta.", "mistral.", "cohere."].iter().any(|maker| last.contains(maker));
    let hosts = [id(provider), head].into_iter().filter(|name| !name.is_empty());
    let hosts = is_bedrock_id
        .then_some("aws")
        .into_iter()
        .chain(hosts)
        .chain([id(prefix)])
        .filter(|name| !["", "litellm"].contains(name));
    let mut providers = hosts.map(Some).chain([None]).chain(MAKERS.map(Some));
    providers.find_map(|provider| spellings.iter().find_map(|model| attempt(provider, model)))
}

/// Each host's catalog spells a model its own way: `regional.anthropic.claude-sonnet-4-5-20250929-v1:0`
/// and `anthropic/claude-sonnet-4.5` are both `claude-sonnet-4-5`.
fn family(id: &str) -> String {
    let id = id.rsplit('/').next().unwrap_or(id).to_lowercase();
    let mut rest = id.as_str();
    while let Some((_, after)) =
        rest.split_once('.').filter(|(host, _)| host.bytes().all(|byte| byte.is_ascii_alphabetic()))
    {
        rest = after;
    }
    let is_version = |part: &&str| {
        let is_date =
            part.starts_with("20") && part.len() >= 4 && part.bytes().all(|byte| byte.is_ascii_digit());
        is_date || ["latest", "v1"].contains(part)
    };
    rest.split(['-', '.', ':', '@']).take_while(|part| !is_version(part)).collect::<Vec<_>>().join("-")
}

impl Listing {
    /// The same for one model under every host.
    pub fn family(&self) -> &str {
        &self.family
    }

    pub fn provider(&self) -> &str {
        PROVIDERS.iter().find(|row| row.1 == self.provider).map_or(&self.provider, |row| row.0)
    }

    /// The total, input and output cost at the rates of `time`, in nanoseconds since the epoch.
    pub fn price(&self, counts: &Counts, tier: Option<&str>, time: u64) -> Option<[f64; 3]> {
        let hour = counts.cache_write_hour.min(counts.cache_write);
        let parts = [
            (UsageKey::INPUT_TOKENS, counts.input),
            (UsageKey::OUTPUT_TOKENS, counts.output),
            (UsageKey::CACHE_READ_TOKENS, counts.cache_read),
            (UsageKey::CACHE_WRITE_TOKENS, counts.cache_write),
            (UsageKey::CACHE_WRITE_1H_TOKENS, hour),
        ];
        let mut usage = Usage::new();
        for (key, count) in parts {
            if let Some(count @ 1..) = count {
                usage.insert(key, count as f64);
            }
        }
        let mut request = PriceRequest::new(&self.model, &usage).with_provider_id(&self.provider);
        request.timestamp = (time > 0).then(|| UNIX_EPOCH + Duration::from_nanos(time));
        match tier {
            None | Some("default" | "standard" | "auto") => {}
            Some("batch") => request.price_context.push(("processing", "batch")),
            Some(tier) => request.price_context.push(("service_tier", tier)),
        }
        let price = self.own.as_deref().unwrap_or_else(|| Calculator::bundled()).calculate(&request).ok()?;
        Some([price.total_price, price.input_price, price.output_price])
    }
}
