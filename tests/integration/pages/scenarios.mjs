// What a page does with the loader. The address names a scenario and its arguments, and the result is posted back.
import { createSession } from "./ort/loader.mjs";

const floats = (data, dims = [data.length]) => ({ type: "float32", data: Float32Array.from(data), dims });
const negate = async (session) => [...(await session.run({ x: floats([1, -2]) })).y.data];
const failure = (promise) => promise.then(() => null, ({ name, code, message }) => ({ name, code, message }));
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Every object of that class that is made from now on. */
function noting(home, name, keep = (made) => made) {
  const made = [];
  const construct = (...call) => {
    const object = Reflect.construct(...call);
    made.push(keep(object));
    return object;
  };
  home[name] = new Proxy(home[name], { construct });
  return made;
}

async function open(options, model = "model.onnx") {
  try {
    const { session, provider, threads, skipped } = await createSession(model, options);
    return { y: await negate(session), provider, threads, reasons: skipped.map(({ reason }) => reason) };
  } catch ({ name, code, message }) {
    return { name, code, message };
  }
}

const scenarios = {
  /** Each call is `[options, model]`. */
  async sessions(...calls) {
    const results = [];
    for (const call of calls) results.push(await open(...call));
    return results;
  },

  async onGpu(...calls) {
    const gpu = { softwareAdapter: true, webgpu: () => import("./package/dist/ort.webgpu.min.mjs") };
    return scenarios.sessions(...calls.map(([options]) => [{ ...gpu, ...options }]));
  },

  async inServiceWorker(options) {
    await navigator.serviceWorker.register("service.mjs", { type: "module" });
    (await navigator.serviceWorker.ready).active.postMessage(options);
    return new Promise((resolve) => (navigator.serviceWorker.onmessage = ({ data }) => resolve(data)));
  },

  async progress() {
    const [first, second] = [[], []];
    await Promise.all([first, second].map((list) => createSession("model.onnx", { onProgress: (report) => list.push(report) })));
    return { first, second };
  },

  /** The server stalls in the middle of the first module. */
  async cancel() {
    const stop = new AbortController();
    const onProgress = ({ url }) => url.endsWith(".wasm") && stop.abort();
    const cancelled = await failure(createSession("model.onnx", { signal: stop.signal, onProgress }));
    const before = await failure(createSession("model.onnx", { signal: AbortSignal.abort() }));
    // One of two callers gives up, and the other must still get the module.
    const one = new AbortController();
    const [left, stayed] = await Promise.all([
      failure(createSession("model.onnx", { signal: one.signal, onProgress: ({ url }) => url.endsWith(".wasm") && one.abort() })),
      open({}),
    ]);
    return { names: [cancelled.name, before.name, left.name], y: stayed.y };
  },

  async unload(options) {
    let ended = 0;
    const workers = noting(globalThis, "Worker", (worker) => {
      worker.terminate = function () {
        ended++;
        Worker.prototype.terminate.call(this);
      };
    });
    const memories = noting(WebAssembly, "Memory", (memory) => new WeakRef(memory));
    const { session, unload } = await createSession("model.onnx", options);
    const other = await createSession("model.onnx", options);
    const running = workers.length - ended;
    await unload();
    const left = workers.length - ended;
    const errors = await Promise.all([session, other.session].map((each) => failure(negate(each))));
    await session.release();
    for (let round = 0; round < 50 && memories.some((memory) => memory.deref()); round++) {
      await pause(20);
      await gc({ type: "major", execution: "async" });
    }
    const kept = memories.filter((memory) => memory.deref()).length;
    return { running, left, kept, errors: errors.map(({ message }) => message), again: (await open(options)).y };
  },

  /** Whether the page's own timer fires while a slow model runs. */
  async responsive(options) {
    const { session } = await createSession("slow.onnx", options);
    let fired = false;
    setTimeout(() => (fired = true));
    const { y } = await session.run({ x: floats(Array(640_000).fill(1), [800, 800]) });
    const firedMeanwhile = fired;
    const refusals = [{ x: floats([1]) }, { x: { ...floats([1]), type: "float" } }];
    return { firedMeanwhile, y: y.data[0], errors: await Promise.all(refusals.map((feeds) => failure(session.run(feeds)))) };
  },

  async halves(options) {
    const { session } = await createSession("half.onnx", options);
    const run = async (data) => (await session.run({ x: { type: "float16", data, dims: [2] } })).y.data;
    const outputs = [await run(Float16Array.of(1.5, -2)), await run(Uint16Array.of(0x3e00, 0xc000))];
    return outputs.map((data) => [data.constructor.name, ...data]);
  },

  async externalData(options) {
    const buffer = await (await fetch("my weights.bin")).arrayBuffer();
    const padded = new Uint8Array([0, 0, 0, 0, ...new Uint8Array(buffer)]).buffer;
    const url = new URL("my weights.bin", location.href);
    const sources = ["my weights.bin", url, buffer, new Blob([buffer]), new Float32Array(padded, 4), new DataView(padded, 4), 7];
    const files = [...sources.map((data) => ({ path: "my weights.bin", data })), "my weights.bin", url];
    return scenarios.sessions(...files.map((file) => [{ ...options, externalData: [file] }, "external.onnx"]));
  },

  /** MiniLM has 512 positions, and finds out after it has embedded the tokens. */
  async rejectedInputs(count) {
    const memories = noting(WebAssembly, "Memory");
    const { session } = await createSession("minilm.onnx", { threads: 1 });
    const tokens = (rows, length) => {
      const filled = (value) => ({ type: "int64", data: new BigInt64Array(rows * length).fill(value), dims: [rows, length] });
      return { input_ids: filled(1234n), attention_mask: filled(1n), token_type_ids: filled(0n) };
    };
    const answer = async () => String((await session.run(tokens(1, 8))).last_hidden_state.data);
    const bytes = () => Math.max(...memories.map(({ buffer }) => buffer.byteLength));
    const first = await answer();
    const { message } = await failure(session.run(tokens(4, 600)));
    const before = bytes();
    let rejected = 0;
    for (let round = 0; round < count; round++) rejected += Boolean(await failure(session.run(tokens(4, 600))));
    return { message, rejected, before, after: bytes(), same: first === (await answer()) };
  },
};

const [name, ...args] = JSON.parse(new URLSearchParams(location.search).get("run"));
const result = await scenarios[name](...args).then((value) => ({ value }), (error) => ({ thrown: `${error}\n${error.stack}` }));
await fetch("/result", { method: "POST", body: JSON.stringify(result) });
