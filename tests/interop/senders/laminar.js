// Starts Laminar's SDK as the Pi extension does: over HTTP, with the base URL and no port option.
import { Laminar } from "@lmnr-ai/lmnr";

Laminar.initialize({ baseUrl: process.env.LMNR_BASE_URL, forceHttp: true, disableBatch: true, instrumentModules: {} });
const run = Laminar.startSpan({ name: "pi agent run", input: "CANARY" });
await Laminar.withSpan(run, () => {
  const call = Laminar.startSpan({ name: "LLM call (turn 0)", spanType: "LLM" });
  call.setAttributes({ "gen_ai.request.model": "gpt-5", "gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 100 });
  call.end();
});
await Laminar.flush();
run.end();
await Laminar.shutdown();
