//! Hands one receiver's requests to each of its pipelines.

use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::RwLock;
use spanway_model::{Accepted, Consumer, Export, NewShard, Refusal};
use spanway_processors::Prepared;

use crate::Pipeline;
use crate::shard::Lanes;

const REPEAT_WARNING: &str =
    "this request repeats one that was accepted, byte for byte, and was not sent on again";

/// Clones share their list of pipelines.
#[derive(Clone, Default)]
pub struct FanOut(Arc<RwLock<Arc<[Arc<Pipeline>]>>>);

impl FanOut {
    pub fn set_pipelines(&self, pipelines: Vec<Arc<Pipeline>>) {
        *self.0.write() = pipelines.into();
    }

    pub fn consumer(&self) -> Consumer {
        let fan_out = self.clone();
        Consumer::new(tower::service_fn(move |export| accept(fan_out.0.read().clone(), export)))
    }

    /// For a receiver that stores the processors' state itself.
    pub fn shards(&self) -> NewShard {
        let fan_out = self.clone();
        Arc::new(move |signal| {
            let pipelines = fan_out.0.read();
            Box::new(Lanes::new(pipelines.iter().filter(|pipeline| pipeline.signal() == signal)))
        })
    }
}

async fn accept(pipelines: Arc<[Arc<Pipeline>]>, export: Export) -> Result<Accepted, Refusal> {
    let pipelines: Vec<_> = pipelines.iter().filter(|pipeline| pipeline.signal() == export.signal).collect();
    // Every pipeline must have room before any of them changes, or a retry would repeat spans.
    let staged = pipelines.iter().map(|pipeline| pipeline.stage(&export)).collect::<Result<Vec<_>, _>>()?;
    let mut accepted = summary(&staged.first().ok_or(Refusal::NoPipeline(export.signal))?.prepared);
    drop(export);
    if accepted.items == 0 {
        return Ok(accepted);
    }
    let commit = |(pipeline, staged): (&&Arc<Pipeline>, _)| pipeline.commit(staged);
    let committed = pipelines.iter().zip(staged).map(commit).collect::<Result<Vec<_>, _>>()?;
    if committed.iter().all(|committed| committed.is_repeat) {
        accepted.message.get_or_insert_with(|| REPEAT_WARNING.to_owned());
    }
    let outcomes =
        join_all(pipelines.iter().zip(committed).map(|(pipeline, committed)| pipeline.synced(committed)))
            .await;
    outcomes.into_iter().collect::<Result<(), _>>().map(|()| accepted)
}

pub(crate) fn summary(prepared: &Prepared) -> Accepted {
    let rejected = prepared.batch.rejected();
    let message = (rejected.spans > 0).then(|| rejected.to_string());
    Accepted { items: prepared.items() as u64, rejected: rejected.spans, message }
}
