import { env, pipeline } from "@huggingface/transformers";

const asked = new URLSearchParams(location.search);
const host = asked.get("host");
Object.assign(env, { remoteHost: host, remotePathTemplate: "{model}", useBrowserCache: false });

const warnings = [];
console.warn = (text) => warnings.push(String(text));

async function embed() {
  const extract = await pipeline("feature-extraction", "minilm", { dtype: "fp32", device: asked.get("device") });
  const output = await extract("hello world", { pooling: "mean", normalize: true });
  return { warnings, values: output.tolist()[0], fetched: performance.getEntriesByType("resource").map(({ name }) => name) };
}

embed()
  .catch((error) => ({ thrown: `${error}` }))
  .then((result) => fetch(`${host}/result`, { method: "POST", body: JSON.stringify(result) }));
