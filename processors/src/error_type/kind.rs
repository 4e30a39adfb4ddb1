//! Tells the kind of a failure, as one word of a fixed list.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

/// Each kind with its signs, the most telling kinds first. Signs are matched in text that is
/// reduced to lower-case letters and digits, so one covers `RateLimitError` and `rate limit`.
#[rustfmt::skip]
const KINDS: &[(&str, &str)] = &[
    ("context_length", "contextlength contextwindow promptistoolong inputistoolong maximumcontext toomanytokens
        exceedsthemaximumnumberoftokens"),
    ("quota", "insufficientquota creditbalance billingerror paymentrequired exceededyourcurrentquota"),
    ("rate_limit", "ratelimit toomanyrequests throttl resourceexhausted"),
    ("overloaded", "overloaded serviceunavailable"),
    ("content_filter", "contentfilter contentpolicy contentmanagementpolicy"),
    ("timeout", "timeout timedout deadlineexceeded"),
    ("authentication", "authentication unauthorized unauthenticated invalidapikey incorrectapikey invalidxapikey"),
    ("permission", "permissiondenied permissionerror forbidden accessdenied"),
    ("aborted", "aborted aborterror cancelled canceled"),
    ("connection", "connectionerror connecterror connectionrefused connectionreset econnrefused econnreset
        enotfound fetchfailed sockethangup"),
    ("invalid_request", "invalidrequest badrequest invalidargument unprocessableentity validationexception"),
    ("not_found", "notfound"),
    ("server_error", "internalservererror badgateway servererror"),
    ("model_error", "modelerror"),
];

/// Messages name their cause first. Further on they quote prompts, which can say anything.
const TELLING_BYTES: usize = 400;

struct Signs {
    matcher: Option<AhoCorasick>,
    kinds: Vec<usize>,
}

static SIGNS: LazyLock<Signs> = LazyLock::new(|| {
    let each = KINDS.iter().enumerate();
    let (signs, kinds): (Vec<_>, _) =
        each.flat_map(|(kind, (_, signs))| signs.split_whitespace().map(move |sign| (sign, kind))).unzip();
    Signs { matcher: AhoCorasick::builder().kind(Some(AhoCorasickKind::DFA)).build(signs).ok(), kinds }
});

pub fn is_listed(kind: &str) -> bool {
    KINDS.iter().any(|(name, _)| *name == kind)
}

/// `texts` are types and messages, the most trusted first.
pub fn classify<'a>(texts: impl Iterator<Item = &'a str> + Clone, http: Option<u64>) -> Option<&'static str> {
    let mut told = texts.clone().filter(|text| !text.is_empty()).filter_map(by_signs).peekable();
    let status = http.or_else(|| texts.clone().find_map(quoted_status)).and_then(by_status);
    let first = status.or_else(|| told.peek().copied())?;
    // A 400, a 429 or a 5xx may have a more exact cause that only the message gives.
    let refines = |kind: &&str| match first {
        "invalid_request" => ["context_length", "content_filter", "quota"].contains(kind),
        "rate_limit" => *kind == "quota",
        "server_error" => *kind == "overloaded",
        _ => false,
    };
    let may_refine = ["invalid_request", "rate_limit", "server_error"].contains(&first);
    may_refine.then(|| told.find(refines)).flatten().or(Some(first))
}

fn by_signs(text: &str) -> Option<&'static str> {
    let (mut letters, mut len) = ([0; TELLING_BYTES], 0);
    for byte in text.bytes().take(TELLING_BYTES) {
        letters[len] = byte | 0x20;
        len += usize::from(byte.is_ascii_alphanumeric());
    }
    let found = SIGNS.matcher.as_ref()?.find_overlapping_iter(&letters[..len]);
    found.map(|sign| SIGNS.kinds[sign.pattern().as_usize()]).min().map(|kind| KINDS[kind].0)
}

/// A status that opens a message, or follows the word "code" or "status" or "HTTP" in it.
fn quoted_status(text: &str) -> Option<u64> {
    let head = &text.as_bytes()[..text.len().min(TELLING_BYTES)];
    let mut before: &[u8] = b"code";
    head.split(|byte| !byte.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).find_map(|word| {
        let before = std::mem::replace(&mut before, word);
        let [hundreds @ (b'4' | b'5'), tens @ b'0'..=b'9', ones @ b'0'..=b'9'] = *word else { return None };
        let is_announced = ["code", "status", "statuscode", "http"]
            .iter()
            .any(|own| own.as_bytes().eq_ignore_ascii_case(before));
        is_announced
            .then(|| [hundreds, tens, ones].iter().fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0')))
    })
}

fn by_status(status: u64) -> Option<&'static str> {
    Some(match status {
        401 => "authentication",
        402 => "quota",
        403 => "permission",
        404 => "not_found",
        408 | 504 => "timeout",
        429 => "rate_limit",
        499 => "aborted",
        503 | 529 => "overloaded",
        400..500 => "invalid_request",
        500..600 => "server_error",
        _ => return None,
    })
}
