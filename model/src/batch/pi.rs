//! How Pi Durable's spans mark a run. Its root ends first, and a later phase settles it.

use crate::{Attributes, Key, Span};

pub const PI_ROOT_NAME: &str = "pi.durable.submit";

/// The end of one submission.
#[derive(Clone, Copy)]
pub struct Settlement<'a> {
    pub submission: Option<u64>,
    pub status: Option<&'a str>,
}

impl<'a> Span<'a> {
    /// It is a root that ends before its run begins.
    pub fn admits_run(self) -> bool {
        self.name_bytes() == PI_ROOT_NAME.as_bytes()
    }

    /// Its trace is one actor's run, whichever span comes first.
    pub fn is_durable(self) -> bool {
        self.name_bytes().starts_with(b"pi.durable.")
    }

    pub fn submission(self) -> Option<u64> {
        submission(self.attributes())
    }

    #[inline]
    pub fn settlements(self) -> impl Iterator<Item = Settlement<'a>> {
        self.events_named("pi.durable.submission").map(|event| Settlement {
            submission: submission(event.attributes()),
            status: event.attributes().text(Key::PiSubmissionStatus),
        })
    }

    /// The task and the phase of it that the span records.
    pub fn task_phase(self) -> Option<(&'a str, &'a str)> {
        Some((self.text(Key::PiTask)?, self.text(Key::PiPhase).unwrap_or_default()))
    }
}

fn submission(attributes: Attributes) -> Option<u64> {
    attributes.get(Key::PiSubmissionId)?.as_count()
}
