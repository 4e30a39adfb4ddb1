//! Logs and metrics. Their attributes ride through `strip` on stand-in spans, so that one policy
//! serves all three signals.

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::logs::v1::LogRecord;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::{Exemplar, Metric};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use prost::Message;
use spanway_model::{DecodeError, MaxDepth, Signal, repair};

use crate::Chain;

/// The keys under which a body is judged: as a message if the record is a GenAI event, else as
/// an ordinary service's text.
const GENAI_BODY: &str = "gen_ai.event.body";
const BODY: &str = "log.body";
/// These signals are decoded into owned types, where an empty item costs a hundred times its bytes.
const MAX_ITEMS: u64 = 1_000_000;

impl Chain {
    pub(crate) fn process_other(
        &self,
        signal: Signal,
        body: &[u8],
        max_depth: MaxDepth,
    ) -> Result<Vec<u8>, DecodeError> {
        let regular = repair(signal, body, max_depth)?;
        if spanway_model::items::count(signal, &regular) > MAX_ITEMS {
            return Err(DecodeError::new("a request may hold at most a million log records or data points"));
        }
        if signal == Signal::Logs { self.process_logs(&regular) } else { self.process_metrics(&regular) }
    }

    fn process_logs(&self, body: &[u8]) -> Result<Vec<u8>, DecodeError> {
        let mut request: ExportLogsServiceRequest = decode(body)?;
        request.resource_logs.retain_mut(|group| {
            group.scope_logs.retain(|scope| !scope.log_records.is_empty());
            !group.scope_logs.is_empty()
        });
        let stand_ins = request.resource_logs.iter_mut().map(|group| {
            let scopes = group
                .scope_logs
                .iter_mut()
                .map(|logs| (logs.scope.take(), logs.log_records.iter_mut().map(stand_in).collect()));
            group_of(group.resource.take(), scopes)
        });
        for (processed, group) in
            self.strip_stand_ins(stand_ins.collect())?.into_iter().zip(&mut request.resource_logs)
        {
            group.resource = processed.resource;
            for (processed, logs) in processed.scope_spans.into_iter().zip(&mut group.scope_logs) {
                logs.scope = processed.scope;
                processed
                    .spans
                    .into_iter()
                    .zip(&mut logs.log_records)
                    .for_each(|(span, record)| take_back(span, record));
            }
        }
        Ok(request.encode_to_vec())
    }

    fn process_metrics(&self, body: &[u8]) -> Result<Vec<u8>, DecodeError> {
        let mut request: ExportMetricsServiceRequest = decode(body)?;
        let alone = || [(None, vec![stand_in(&mut LogRecord::default())])].into_iter();
        let stand_ins =
            request.resource_metrics.iter_mut().map(|group| group_of(group.resource.take(), alone()));
        let deny = |attributes: &mut Vec<KeyValue>| attributes.retain(|pair| !self.denies(&pair.key));
        for (processed, group) in
            self.strip_stand_ins(stand_ins.collect())?.into_iter().zip(&mut request.resource_metrics)
        {
            group.resource = processed.resource;
            for metrics in &mut group.scope_metrics {
                metrics.scope.iter_mut().for_each(|scope| deny(&mut scope.attributes));
                metrics.metrics.iter_mut().for_each(|metric| each_attribute_list(metric, &deny));
            }
        }
        Ok(request.encode_to_vec())
    }

    fn strip_stand_ins(&self, resource_spans: Vec<ResourceSpans>) -> Result<Vec<ResourceSpans>, DecodeError> {
        let mut work = self
            .read(ExportTraceServiceRequest { resource_spans }.encode_to_vec().into(), MaxDepth::HIGHEST)?;
        self.finish(&mut work, None);
        self.amend(&mut work);
        Ok(decode::<ExportTraceServiceRequest>(&work.batch.encode())?.resource_spans)
    }
}

fn decode<T: Message + Default>(body: &[u8]) -> Result<T, DecodeError> {
    T::decode(body).map_err(|error| DecodeError::new(error.to_string()))
}

fn group_of(
    resource: Option<Resource>,
    scopes: impl Iterator<Item = (Option<InstrumentationScope>, Vec<Span>)>,
) -> ResourceSpans {
    let scope_spans =
        scopes.map(|(scope, spans)| ScopeSpans { scope, spans, ..ScopeSpans::default() }).collect();
    ResourceSpans { resource, scope_spans, ..ResourceSpans::default() }
}

fn stand_in(record: &mut LogRecord) -> Span {
    let mut attributes = std::mem::take(&mut record.attributes);
    let is_genai = record.event_name.starts_with("gen_ai.")
        || attributes.iter().any(|pair| pair.key.starts_with("gen_ai."));
    let key = if is_genai { GENAI_BODY } else { BODY }.to_owned();
    attributes.extend(record.body.take().map(|body| KeyValue {
        key,
        value: Some(body),
        ..KeyValue::default()
    }));
    let dropped_attributes_count = record.dropped_attributes_count;
    Span {
        trace_id: vec![1; 16],
        span_id: vec![1; 8],
        attributes,
        dropped_attributes_count,
        ..Span::default()
    }
}

fn take_back(mut span: Span, record: &mut LogRecord) {
    record.body = span
        .attributes
        .extract_if(.., |pair| pair.key == BODY || pair.key == GENAI_BODY)
        .last()
        .and_then(|body| body.value);
    (record.attributes, record.dropped_attributes_count) = (span.attributes, span.dropped_attributes_count);
}

fn each_attribute_list(metric: &mut Metric, visit: &impl Fn(&mut Vec<KeyValue>)) {
    let point = |attributes: &mut Vec<KeyValue>, exemplars: &mut [Exemplar]| {
        visit(attributes);
        exemplars.iter_mut().for_each(|exemplar| visit(&mut exemplar.filtered_attributes));
    };
    match &mut metric.data {
        Some(Data::Gauge(data)) => {
            data.data_points.iter_mut().for_each(|at| point(&mut at.attributes, &mut at.exemplars))
        }
        Some(Data::Sum(data)) => {
            data.data_points.iter_mut().for_each(|at| point(&mut at.attributes, &mut at.exemplars))
        }
        Some(Data::Histogram(data)) => {
            data.data_points.iter_mut().for_each(|at| point(&mut at.attributes, &mut at.exemplars))
        }
        Some(Data::ExponentialHistogram(data)) => {
            data.data_points.iter_mut().for_each(|at| point(&mut at.attributes, &mut at.exemplars));
        }
        Some(Data::Summary(data)) => data.data_points.iter_mut().for_each(|at| visit(&mut at.attributes)),
        None => {}
    }
}
