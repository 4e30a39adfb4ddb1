// A run of the real Pi Durable against its scripted model, traced by the Node SDK.
import { BACKGROUND_CONTEXT, withTelemetry } from "@earendil-works/chord/context";
import { createModels, fauxAssistantMessage, fauxProvider, fauxText } from "@earendil-works/pi-ai";
import { createRegistry, Harness, MemoryStorage } from "@earendil-works/pi-durable";
import { propagation, ROOT_CONTEXT, SpanStatusCode, trace } from "@opentelemetry/api";
import { NodeSDK } from "@opentelemetry/sdk-node";

const sdk = new NodeSDK();
sdk.start();

// Pi has no OpenTelemetry adapter of its own. This is the least that one must do.
function adapter(context) {
  const span = trace.getSpan(context);
  const link = (other) => ({ context: trace.getSpanContext(other.context.context ?? ROOT_CONTEXT) });
  return {
    context,
    propagation: {
      inject(other) {
        const carrier = {};
        propagation.inject(other.context ?? ROOT_CONTEXT, carrier);
        return carrier;
      },
      extract: (carrier) => adapter(propagation.extract(ROOT_CONTEXT, carrier ?? {})),
    },
    async startSpan({ name, attributes, links = [] }, work) {
      const options = { attributes, links: links.map(link).filter((own) => own.context) };
      const child = trace.getTracer("app").startSpan(name, options, context);
      try {
        return await work(adapter(trace.setSpan(context, child)));
      } finally {
        child.end();
      }
    },
    addLink: (other) => link(other).context && span.addLink(link(other)),
    addEvent: (name, attributes) => span.addEvent(name, attributes),
    setAttributes: (attributes) => span.setAttributes(attributes),
    setStatus: ({ status, error }) => status === "error" && span.setStatus({ code: SpanStatusCode.ERROR, message: error?.message }),
  };
}

const [faux, models, telemetry] = [fauxProvider(), createModels(), adapter(ROOT_CONTEXT)];
models.setProvider(faux.provider);
faux.setResponses([fauxAssistantMessage([fauxText("CANARY")])]);
const model = { provider: faux.getModel().provider, modelId: faux.getModel().id };
const harness = await Harness.open(new MemoryStorage(), { models, registry: createRegistry(), telemetry }, BACKGROUND_CONTEXT);
const conversation = await harness.root(BACKGROUND_CONTEXT, { agent: { model } });
await telemetry.startSpan({ name: "ask" }, async (caller) => {
  const context = withTelemetry(caller, BACKGROUND_CONTEXT);
  await (await conversation.submit({ type: "input", content: "CANARY" }, context)).wait(context);
});
await harness.close(BACKGROUND_CONTEXT);
await sdk.shutdown();
