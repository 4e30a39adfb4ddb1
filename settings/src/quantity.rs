//! Durations and sizes.

use std::str::FromStr;

use jiff::SpanRelativeTo;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Text;

/// A duration such as `200ms`, `10s`, `1h30m` or `7d`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Text")]
pub struct Duration(pub std::time::Duration);

impl Duration {
    /// Adding more to a clock could overflow it.
    const LONGEST: Self = Self::seconds(100 * 365 * 86_400);

    pub const fn seconds(seconds: u64) -> Self {
        Self(std::time::Duration::from_secs(seconds))
    }

    pub const fn millis(millis: u64) -> Self {
        Self(std::time::Duration::from_millis(millis))
    }

    /// For settings where 0 means "no limit".
    pub fn unless_zero(self) -> Option<std::time::Duration> {
        (!self.0.is_zero()).then_some(self.0)
    }
}

impl std::fmt::Display for Duration {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:#}", jiff::SignedDuration::try_from(self.0).unwrap_or(jiff::SignedDuration::MAX))
    }
}

impl FromStr for Duration {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |text: &str| {
            let signed = text.parse::<jiff::Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours());
            std::time::Duration::try_from(signed.ok()?).ok()
        };
        let duration = parse(if text == "0" { "0s" } else { text.trim() });
        let duration =
            duration.ok_or("expected a duration with its unit, such as 500ms, 10s, 5m or 1h30m")?;
        Ok(Self(duration.min(Self::LONGEST.0)))
    }
}

impl TryFrom<Text> for Duration {
    type Error = &'static str;

    fn try_from(text: Text) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// A number of bytes, bare or with a unit: `4000000`, `4MB`, `64MiB`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Text")]
pub struct ByteSize(pub u64);

impl ByteSize {
    pub const fn mib(mebibytes: u64) -> Self {
        Self(mebibytes.saturating_mul(1 << 20))
    }

    pub fn get(self) -> usize {
        self.0.try_into().unwrap_or(usize::MAX)
    }
}

impl std::fmt::Display for ByteSize {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        bytesize::ByteSize(self.0).fmt(f)
    }
}

impl TryFrom<Text> for ByteSize {
    type Error = &'static str;

    fn try_from(text: Text) -> Result<Self, Self::Error> {
        let size = text.trim().parse::<bytesize::ByteSize>();
        size.map(|size| Self(size.0)).map_err(|_| "expected a size, such as 4000000, 500MB or 4GiB")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_go_writes_them() {
        for (text, millis) in
            [("0", 0), ("200ms", 200), ("1.5s", 1500), ("1h30m", 5_400_000), ("7d", 604_800_000)]
        {
            assert_eq!(serde_yaml::from_str::<Duration>(text).unwrap(), Duration::millis(millis));
        }
        for text in ["10", "-1s", "soon"] {
            assert!(
                serde_yaml::from_str::<Duration>(text).unwrap_err().to_string().contains("with its unit")
            );
        }
    }

    #[test]
    fn sizes_are_read_with_or_without_a_unit() {
        for (text, bytes) in [("1000", 1000), ("4MB", 4_000_000), ("4GiB", 4 << 30), ("512 MiB", 512 << 20)] {
            assert_eq!(serde_yaml::from_str::<ByteSize>(text).unwrap(), ByteSize(bytes));
        }
    }
}
