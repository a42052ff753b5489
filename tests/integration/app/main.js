import { embed } from "./embed.js";

const host = new URLSearchParams(location.search).get("host");
const model = `${host}/minilm.onnx`;

function inOwnWorker() {
  const worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
  worker.postMessage(model);
  return new Promise((resolve, reject) => Object.assign(worker, { onmessage: ({ data }) => resolve(data), onerror: reject }));
}

const everywhere = async () => ({ page: await embed(model), option: await embed(model, { worker: true }), worker: await inOwnWorker() });

everywhere()
  .catch((error) => ({ thrown: error.message ?? "the worker did not start" }))
  .then((result) => fetch(`${host}/result`, { method: "POST", body: JSON.stringify(result) }));
