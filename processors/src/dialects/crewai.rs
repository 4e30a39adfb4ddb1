//! CrewAI, as OpenLLMetry and OpenInference instrument it.

use crate::dialect::*;

#[rustfmt::skip]
pub const DIALECT: Dialect = Dialect {
    rules: &[
        when(ScopeStarts("opentelemetry.instrumentation.crewai")).with(Traits::NAMES_BY_PROMPT),
        when(Is("gen_ai.provider.name", "crewai")).with(Traits::NAMES_BY_PROMPT),
        when(Has("crewai.task.description")).with(Traits::NAMES_BY_PROMPT),
        when(NameEnds(".task")).given(Traits::NAMES_BY_PROMPT).with(Traits::NAME_IS_CONTENT),
    ],
    content: &[
        (Content::Messages, "crewai.task.description crewai.task.expected_output crewai.task.output
            crewai.agent.goal crewai.agent.backstory crewai.crew.result crewai.crew.tasks_output crew_inputs"),
        (Content::Tools, "crewai.agent.tools crewai.task.tools"),
        (Content::Other, "crewai.crew.tasks crewai.crew.agents crew_agents crew_tasks"),
    ],
    ..Dialect::EMPTY
};
