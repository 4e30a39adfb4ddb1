//! The policy, applied to spans.

use foldhash::HashMap;
use memchr::memmem::Finder;
use spanway_model::{Batch, Key, SpanMut, TraceId};

use super::policy::Place;
use super::{Kept, NameJudge, Pass, names};
use crate::dialect::{Shape, Traits};
use crate::lexicon::Class;
use crate::recognise::Identity;

/// How many removed names of one trace are looked for in its attributes.
const MAX_STEMS: usize = 64;

impl Pass<'_> {
    pub fn spans(&mut self, batch: &mut Batch, identities: &[Identity]) {
        let spans = identities.iter().copied().enumerate();
        let exempt: Vec<_> = batch.resources().map(|resource| self.strip.is_exempt(resource)).collect();
        for (index, &is_exempt) in exempt.iter().enumerate() {
            let place = Place { is_resource: true, is_exempt, ..Place::default() };
            self.attributes(&mut batch.resource_mut(index), place);
        }
        let exempt: Vec<_> = batch.scopes().map(|scope| exempt[scope.resource_index()]).collect();
        for (index, &is_exempt) in exempt.iter().enumerate() {
            self.attributes(&mut batch.scope_attributes_mut(index), Place { is_exempt, ..Place::default() });
        }
        let has_content_name = |(_, identity): &(usize, Identity)| identity.has(Traits::NAME_IS_CONTENT);
        let mut stems: HashMap<TraceId, Vec<Finder>> = HashMap::default();
        for span in spans.clone().filter(has_content_name).map(|(index, _)| batch.span(index)) {
            let (name, own) = (span.name(), stems.entry(span.context().trace).or_default());
            let stem = name.strip_suffix(".task").unwrap_or(name);
            own.extend((own.len() < MAX_STEMS).then(|| Finder::new(stem).into_owned()));
        }
        let mut judge = NameJudge::default();
        for (index, identity) in spans {
            let place = Place::of(identity, exempt[batch.span(index).scope_index()]);
            if let Some(stems) = stems.get(&batch.span(index).context().trace).filter(|_| place.guards_text())
            {
                self.remove_copies_of_names(&mut batch.span_mut(index), stems);
            }
            self.span(&mut batch.span_mut(index), identity, place, &mut judge);
        }
    }

    fn span(&mut self, span: &mut SpanMut, identity: Identity, place: Place, judge: &mut NameJudge) {
        let (events, links) = (span.view().events().len(), span.view().links().len());
        let guards_text = place.guards_text();
        let is_strict = self.strip.config.strict && !place.is_exempt;
        let has_content_name = guards_text && identity.has(Traits::NAME_IS_CONTENT);
        let had_path = span.view().attributes().has(Key::LaminarPath);
        if guards_text {
            // While the content that they might repeat is still there.
            self.rename_events(span, is_strict, judge);
        }
        self.attributes(&mut span.attributes(), place);
        remove_orphaned_ids(span, had_path);
        (0..events).for_each(|position| self.attributes(&mut span.event_attributes(position), place));
        (0..links).for_each(|position| self.attributes(&mut span.link_attributes(position), place));
        if guards_text {
            self.remove_status_message(span);
        }
        if is_strict {
            span.clear_trace_state();
        }
        if identity.has(Traits::LOG_LINE) && !place.is_exempt {
            span.set_name("log");
        } else if (is_strict || has_content_name)
            && let Some(name) = names::for_span(span.view(), identity, self.lexicon)
        {
            span.set_name(&name);
        }
    }

    fn remove_status_message(&self, span: &mut SpanMut) {
        let keeper = self.strip.keeper.as_ref().filter(|_| self.strip.config.keep.contains(&Kept::Errors));
        let message = keeper.map(|keeper| keeper.clean_text(span.view().status_message()));
        span.set_status_message(&message.unwrap_or_default());
    }

    /// Treats a span of an exempt service as a GenAI span, whose error text is content.
    pub fn remove_error_text(&mut self, span: &mut SpanMut) {
        let (place, events) =
            (Place { is_exempt: true, is_genai: true, ..Place::default() }, span.view().events().len());
        self.attributes(&mut span.attributes(), place);
        (0..events).for_each(|position| self.attributes(&mut span.event_attributes(position), place));
        self.remove_status_message(span);
    }

    fn rename_events(&self, span: &mut SpanMut, is_strict: bool, judge: &mut NameJudge) {
        let view = span.view();
        let mut is_content = |name: &[u8]| match is_strict {
            true => !names::is_known_event(name),
            false => judge.is_content(name, view, self.lexicon),
        };
        let renamed = view.events().enumerate().filter(|(_, event)| is_content(event.name_bytes()));
        let renamed: Vec<_> = renamed.map(|(position, _)| position).collect();
        renamed.into_iter().for_each(|position| span.set_event_name(position, names::EVENT));
    }

    /// Emitters repeat a span's name in paths, and as the name of an agent, a workflow or a trace,
    /// on that span and on those below it.
    fn remove_copies_of_names(&self, span: &mut SpanMut, stems: &[Finder]) {
        let had_path = span.view().attributes().has(Key::LaminarPath);
        span.attributes().retain(|pair| {
            !matches!(
                self.lexicon.entry(pair.term()).class,
                Class::Metadata(Shape::Title | Shape::Path | Shape::Word)
            ) || !stems.iter().any(|stem| stem.find(pair.payload()).is_some())
        });
        remove_orphaned_ids(span, had_path);
    }
}

/// Laminar cuts the ids to the length of the path, and would pick a wrong parent.
fn remove_orphaned_ids(span: &mut SpanMut, had_path: bool) {
    if had_path && !span.view().attributes().has(Key::LaminarPath) {
        span.attributes().remove(Key::LaminarIdsPath);
    }
}
