// Uses the interface of onnxruntime-web, from the package that is named, and prints all that it sees.
import { readFileSync } from "node:fs";

const { default: whole, env, InferenceSession, Tensor } = await import(process.argv[2]);
env.wasm.numThreads = 1;
env.logLevel = "fatal";
const model = readFileSync(process.argv[3]);
const session = await InferenceSession.create(model, { executionProviders: ["wasm"], intraOpNumThreads: 1, freeDimensionOverrides: { batch_size: 1 } });
const tokens = (...values) => new Tensor("int64", values, [1, 2]);
const feeds = { input_ids: tokens(101, 102), attention_mask: tokens(1, 1), token_type_ids: tokens(0, 0) };
const { last_hidden_state: output } = await session.run(feeds);
const given = new Tensor("float32", new Float32Array(768), [1, 2, 384]);
const filled = await session.run(feeds, { last_hidden_state: given });
const fails = (promise) => promise.then(() => false, () => true);

console.log(
  JSON.stringify({
    version: env.versions.web,
    hasDefault: whole.Tensor === Tensor,
    names: [session.inputNames, session.outputNames],
    metadata: [session.inputMetadata, session.outputMetadata],
    output: [output instanceof Tensor, output.type, output.dims, output.location],
    first: [...(await output.getData()).slice(0, 4)],
    filled: filled.last_hidden_state === given,
    failures: [
      await fails(session.run({ input_ids: feeds.input_ids })),
      await fails(InferenceSession.create(model, { executionProviders: ["webgpu"] })),
      await fails(session.release().then(() => session.run(feeds))),
    ],
  }),
);
