//! Tells the kind of a failure, as one word of a fixed list.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

/// Each kind with its signs, the most telling kinds first. A sign is one or more whole words with
/// nothing between them, so one covers `RateLimitError` and `rate limit`.
#[rustfmt::skip]
const KINDS: &[(&str, &str)] = &[
    ("context_length", "contextlength contextwindow promptistoolong inputistoolong maximumcontext toomanytokens
        exceedsthemaximumnumberoftokens"),
    ("quota", "insufficientquota creditbalance billingerror paymentrequired exceededyourcurrentquota"),
    ("rate_limit", "ratelimit toomanyrequests throttle throttling resourceexhausted"),
    ("overloaded", "overloaded serviceunavailable"),
    ("content_filter", "contentfilter contentpolicy contentmanagementpolicy"),
    ("timeout", "timeout timedout etimedout deadlineexceeded"),
    ("authentication", "authentication unauthorized unauthenticated invalidapikey incorrectapikey invalidxapikey"),
    ("permission", "permissiondenied permissionerror forbidden accessdenied"),
    ("aborted", "aborted econnaborted aborterror cancelled canceled"),
    ("connection", "connectionerror connecterror connectionrefused connectionreset econnrefused econnreset
        enotfound fetchfailed sockethangup"),
    ("invalid_request", "invalidrequest badrequest invalidargument unprocessableentity validationexception"),
    ("not_found", "notfound"),
    ("server_error", "internalservererror badgateway servererror"),
    ("model_error", "modelerror"),
];

/// A sign's last word may go on so.
const ENDINGS: [&str; 8] = ["", "s", "d", "ed", "er", "ing", "error", "exception"];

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
    let head = &text.as_bytes()[..text.len().min(TELLING_BYTES)];
    let (mut letters, mut begins_word, mut len) = ([0; TELLING_BYTES], [true; TELLING_BYTES + 1], 0);
    for at in (0..head.len()).filter(|&at| head[at].is_ascii_alphanumeric()) {
        (letters[len], begins_word[len]) = (head[at] | 0x20, word_begins(head, at));
        len += 1;
    }
    let is_whole = |sign: &aho_corasick::Match| {
        let word_end = (sign.end()..len).find(|&at| begins_word[at]).unwrap_or(len);
        begins_word[sign.start()]
            && ENDINGS.iter().any(|ending| ending.as_bytes() == &letters[sign.end()..word_end])
    };
    let found = SIGNS.matcher.as_ref()?.find_overlapping_iter(&letters[..len]).filter(is_whole);
    found.map(|sign| SIGNS.kinds[sign.pattern().as_usize()]).min().map(|kind| KINDS[kind].0)
}

/// After punctuation, next to digits, and at the humps of `ReadTimeout` and `HTTPTimeout`.
fn word_begins(text: &[u8], at: usize) -> bool {
    let Some(before) = at.checked_sub(1).map(|before| text[before]) else { return true };
    let is_hump = before.is_ascii_lowercase() || text.get(at + 1).is_some_and(u8::is_ascii_lowercase);
    !before.is_ascii_alphabetic() || text[at].is_ascii_digit() || (text[at].is_ascii_uppercase() && is_hump)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signs_are_whole_words() {
        let cases = [
            ("File not found", Some("not_found")),
            ("FileNotFoundError", Some("not_found")),
            ("getaddrinfo ENOTFOUND api", Some("connection")),
            ("connect ETIMEDOUT", Some("timeout")),
            ("HTTPTimeout", Some("timeout")),
            ("you are being rate limited", Some("rate_limit")),
            ("ThrottlingException", Some("rate_limit")),
            ("a separate limit applies", None),
            ("the time outside the window", None),
            ("observer error", None),
        ];
        cases.into_iter().for_each(|(text, kind)| assert_eq!(by_signs(text), kind, "{text}"));
    }
}
