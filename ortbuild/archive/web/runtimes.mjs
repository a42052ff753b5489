// Downloads one build and starts it: on the CPU through binding.mjs, or on WebGPU through onnxruntime-web.
import { RELEASED, float16Data, start } from "./binding.mjs";
import { downloadBeside, unlessAborted } from "./download.mjs";
import { startInWorker } from "./remote.mjs";
import { asFunction, beside, blobUrl, inServiceWorker, scriptUrl, startWorker, whyNoThreads } from "./scripts.mjs";

/** Glue from one build fails in obscure ways on the module of another, so both are checked against their hashes. */
async function downloadPair({ build, bases, signed, threads }, watch) {
  const [text, wasm] = await Promise.all([build.glue, build.wasm].map((file) => downloadBeside(file, bases, watch)));
  const glue = await scriptUrl(text, signed);
  const withoutThreads = threads > 1 ? await whyNoThreads(glue.href, watch.signal) : undefined;
  return { glue, wasm, threads: withoutThreads ? 1 : threads, withoutThreads };
}

/** Calls `begin` with a signal that ends after `timeout`, or with `signal`. */
async function within(timeout, signal, begin) {
  signal.throwIfAborted();
  const stop = new AbortController();
  const cancel = () => stop.abort(signal.reason);
  const late = () => stop.abort(new Error(`it did not start within ${timeout} ms`));
  const timer = setTimeout(late, timeout);
  signal.addEventListener("abort", cancel);
  try {
    return await unlessAborted(begin(stop.signal), stop.signal, (runtime) => runtime.close());
  } finally {
    clearTimeout(timer);
    signal.removeEventListener("abort", cancel);
  }
}

async function startInServiceWorker({ build, bases, signed }, { timeout }, watch) {
  const embedded = !signed && beside.embedded[build.id];
  const evaluate = embedded || asFunction((await downloadBeside(build.glue, bases, watch)).bytes);
  const { bytes } = await downloadBeside(build.wasm, bases, watch);
  return { runtime: await within(timeout, watch.signal, async () => start(await evaluate({ url: location.href }), bytes, 1)) };
}

/** `runtime` has `threads`, `open` and `close`. `withoutThreads` says why it has fewer threads than were asked for. */
export async function startOnCpu(attempt, options, watch) {
  if (inServiceWorker() && !options.worker) return startInServiceWorker(attempt, options, watch);
  const { glue, wasm, threads, withoutThreads } = await downloadPair(attempt, watch);
  const begin = async (signal) =>
    options.worker ? startInWorker(await startWorker(signal), signal, glue.href, wasm.bytes, threads) : start(glue.href, wasm.bytes, threads);
  return { runtime: await within(options.timeout, watch.signal, begin).finally(glue.dispose), withoutThreads };
}

export async function startOnGpu(attempt, options, watch) {
  const importPackage = options.webgpu ?? (beside.webgpu && (() => import(/* webpackIgnore: true */ /* @vite-ignore */ beside.webgpu)));
  if (!importPackage) throw new Error("the option webgpu was not given");
  if (inServiceWorker()) throw new Error("onnxruntime-web cannot import a build in a service worker");
  const adapter = await globalThis.navigator?.gpu?.requestAdapter();
  if (!adapter) throw new Error("there is no WebGPU adapter");
  if ((adapter.info?.isFallbackAdapter ?? adapter.isFallbackAdapter) && !options.softwareAdapter) {
    throw new Error("the only WebGPU adapter is in software");
  }
  const ort = await importPackage();
  const release = (version) => version.split(".", 2).join(".");
  if (release(ort.env.versions.web) !== release(attempt.build.version)) {
    throw new Error(`onnxruntime-web is ${ort.env.versions.web}, and the build is ${attempt.build.version}`);
  }
  const { glue, wasm, threads, withoutThreads } = await downloadPair(attempt, watch);
  // As in binding.mjs, the glue must not work out the module's URL from a blob's.
  const located = `import create from "${glue.href}"; export default (given) => create({ locateFile: (name) => name, ...given });`;
  const wasmPaths = { mjs: glue.href.startsWith("blob:") ? blobUrl(located) : glue.href, wasm: wasm.url.href };
  Object.assign(ort.env.wasm, { wasmPaths, numThreads: threads, initTimeout: options.timeout });
  // onnxruntime-web starts one module in its life. If it has done so already, it never asks for these bytes.
  let isOurs = false;
  const get = () => ((isOurs = true), wasm.bytes);
  Object.defineProperty(ort.env.wasm, "wasmBinary", { get, set() {}, enumerable: true, configurable: true });
  ort.env.webgpu.adapter ??= adapter;

  const sessions = new Set();
  async function open(model, _, settings) {
    const session = await ort.InferenceSession.create(model, { ...settings, executionProviders: ["webgpu"] });
    if (attempt.signed && !isOurs) {
      await session.release();
      throw new Error("onnxruntime-web already runs a module that the manifest does not vouch for");
    }
    const plain = withPlainTensors(ort, session);
    const ours = {
      ...plain,
      run: (...args) => (sessions.has(ours) ? plain.run(...args) : Promise.reject(new Error(RELEASED))),
      release: async () => void (sessions.delete(ours) && (await plain.release())),
    };
    sessions.add(ours);
    return ours;
  }
  const close = async () => void (await Promise.all([...sessions].map((session) => session.release())));
  return { runtime: { threads, open, close }, withoutThreads };
}

/** One of onnxruntime-web's sessions, taking and giving tensors as ours do. */
export function withPlainTensors(ort, session) {
  const mapped = (tensors, change) => Object.fromEntries(Object.entries(tensors).map(([name, t]) => [name, change(t)]));
  const plain = ({ type, data, dims }) => ({ type, data: type === "float16" ? float16Data(data) : data, dims });
  return {
    inputNames: session.inputNames,
    outputNames: session.outputNames,
    inputMetadata: session.inputMetadata,
    outputMetadata: session.outputMetadata,
    async run(feeds, wanted = session.outputNames) {
      return mapped(await session.run(mapped(feeds, (t) => new ort.Tensor(t.type, plain(t).data, t.dims)), wanted), plain);
    },
    endProfiling: () => session.endProfiling(),
    release: () => session.release(),
  };
}
