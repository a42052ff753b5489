// Starts a session on the best build that works here. loader.d.mts describes the interface.
import { OrtError, open, start } from "./binding.mjs";

export { OrtError };

const NOT_A_MODEL = 7;
const MOST_THREADS = 4;
const started = new Map();

/** Whether the engine accepts a module with these sections. */
const validates = (...sections) => WebAssembly.validate(Uint8Array.of(0, 97, 115, 109, 1, 0, 0, 0, ...sections));
/** The sections of one function that returns a vector. */
const returning = (...code) => [1, 5, 1, 96, 0, 1, 123, 3, 2, 1, 0, 10, code.length + 4, 1, code.length + 2, 0, ...code, 11];
const SPLAT_ZERO = [65, 0, 253, 15];
const RELAXED_SWIZZLE = [253, 128, 2];
const SHARED_MEMORY = [5, 4, 1, 3, 1, 1];

export function probe() {
  const sharedMemory = validates(...SHARED_MEMORY);
  return {
    simd: validates(...returning(...SPLAT_ZERO)),
    relaxedSimd: validates(...returning(...SPLAT_ZERO, ...SPLAT_ZERO, ...RELAXED_SWIZZLE)),
    jspi: typeof WebAssembly.Suspending === "function",
    sharedMemory,
    threads: sharedMemory && typeof SharedArrayBuffer === "function" && globalThis.crossOriginIsolated !== false,
  };
}

const has = (build, name) => build.features.includes(name) || build.eps.includes(name);
const rank = (build) => 4 * has(build, "simd") + 2 * has(build, "threads") + has(build, "relaxed-simd");

/** Why the engine cannot even compile the build. */
function lack(build, engine) {
  if (has(build, "simd") && !engine.simd) return "this engine has no SIMD";
  if (has(build, "relaxed-simd") && !engine.relaxedSimd) return "this engine has no relaxed SIMD";
  if (has(build, "jspi") && !engine.jspi) return "this engine has no JSPI";
  if (has(build, "threads") && !engine.sharedMemory) return "this engine has no shared memory";
}

/** Every way to run, best first. A build that cannot use its threads or its GPU is a last resort. */
function attempts(builds, engine) {
  const ranked = [...builds].sort((one, other) => rank(other) - rank(one));
  const gpu = ranked.filter((build) => has(build, "webgpu") || has(build, "jsep"));
  const cpu = ranked.filter((build) => !gpu.includes(build));
  const idle = (build) => has(build, "threads") && !engine.threads && !lack(build, engine);
  return [
    ...gpu.map((build) => ({ build, webgpu: true })),
    ...cpu.map((build) => ({ build, refusal: idle(build) && "the page is not cross-origin isolated" })),
    ...[...cpu.filter(idle), ...gpu.filter((build) => !lack(build, engine))].map((build) => ({ build })),
  ];
}

/** The bytes, and the URL that they came from after any redirects. */
async function download(url, sha256, cache) {
  const wrong = `${url} is not the file that the list of builds names`;
  if (url.protocol === "file:" && globalThis.process?.getBuiltinModule) {
    const data = await process.getBuiltinModule("fs/promises").readFile(url);
    const found = sha256 && process.getBuiltinModule("crypto").createHash("sha256").update(data).digest("hex");
    if (found !== sha256) throw new Error(wrong);
    return { bytes: new Uint8Array(data.buffer, data.byteOffset, data.byteLength), url };
  }
  const digest = sha256?.replace(/../g, (pair) => String.fromCharCode(parseInt(pair, 16)));
  const response = await fetch(url, digest ? { integrity: `sha256-${btoa(digest)}` } : { cache }).catch((cause) => {
    throw new Error(sha256 ? `${wrong}, or cannot be fetched` : `${url} cannot be fetched`, { cause });
  });
  if (!response.ok) throw new Error(`${url} gave HTTP status ${response.status}`);
  return { bytes: new Uint8Array(await response.arrayBuffer()), url: response.redirected ? new URL(response.url) : url };
}

/** A document, and the bases to try for its relative URLs. A redirect may end at a URL that is signed for one file. */
async function downloadJson(address, cache) {
  const { bytes, url } = await download(address, undefined, cache);
  const text = new TextDecoder().decode(bytes);
  if (/^\s*</.test(text)) throw new Error(`${address} gave a web page, not JSON: check the address, or sign in to the network`);
  return { json: JSON.parse(text), bases: url === address ? [url] : [url, address] };
}

async function downloadBeside(file, [base, ...others]) {
  const url = new URL(file.path, base);
  try {
    return { bytes: (await download(url, file.sha256)).bytes, url };
  } catch (error) {
    if (!others.length) throw error;
    return downloadBeside(file, others);
  }
}

/** Both files, each checked against its hash: glue from one build fails in obscure ways on the module of another. */
async function downloadPair(build, bases) {
  const [{ bytes: text, url }, wasm] = await Promise.all([build.glue, build.wasm].map((file) => downloadBeside(file, bases)));
  // A worker's script must come from the page's own origin.
  const foreign = globalThis.location && url.origin !== location.origin;
  return [foreign ? URL.createObjectURL(new Blob([text], { type: "text/javascript" })) : url.href, wasm.bytes, wasm.url.href];
}

/** A worker that is blocked never answers, and neither does the module that waits for it. */
function within(milliseconds, promise) {
  let timer;
  const late = new Promise((_, reject) => {
    timer = setTimeout(() => reject(new Error(`it did not start within ${milliseconds} ms`)), milliseconds);
  });
  return Promise.race([promise, late]).finally(() => clearTimeout(timer));
}

/** Each runtime starts once a page. One that failed is tried again on the next call. */
function once(key, begin) {
  if (!started.has(key)) {
    started.set(key, begin());
    started.get(key).catch(() => started.delete(key));
  }
  return started.get(key);
}

async function onCpu({ build, bases, threads, model, options }) {
  const runtime = await once(`cpu ${build.id}`, async () => {
    const [glue, wasm] = await downloadPair(build, bases);
    return { module: await within(options.timeout, start(glue, wasm, threads)), threads };
  });
  const provider = has(build, "xnnpack") && options.xnnpack ? "xnnpack" : "cpu";
  const session = await open(runtime.module, model, provider === "xnnpack" && "XNNPACK", options);
  return { session, provider, threads: runtime.threads };
}

async function onGpu({ build, bases, threads, model, options }) {
  if (!options.webgpu) throw new Error("the option webgpu was not given");
  const { ort, used } = await once(`gpu ${build.id}`, async () => {
    const adapter = await globalThis.navigator?.gpu?.requestAdapter();
    if (!adapter) throw new Error("there is no WebGPU adapter");
    if ((adapter.info?.isFallbackAdapter ?? adapter.isFallbackAdapter) && !options.softwareAdapter) {
      throw new Error("the only WebGPU adapter is in software");
    }
    const ort = await options.webgpu();
    const release = (version) => version.split(".", 2).join(".");
    if (release(ort.env.versions.web) !== release(build.version)) {
      throw new Error(`onnxruntime-web is ${ort.env.versions.web}, and the build is ${build.version}`);
    }
    const [mjs, wasmBinary, wasm] = await downloadPair(build, bases);
    const wasmPaths = { mjs, wasm };
    Object.assign(ort.env.wasm, { wasmPaths, wasmBinary, numThreads: threads, initTimeout: options.timeout });
    ort.env.webgpu.adapter = adapter;
    return { ort, used: threads };
  });
  const { graphOptimizationLevel, enableProfiling, externalData } = options;
  const settings = { executionProviders: ["webgpu"], graphOptimizationLevel, enableProfiling, externalData };
  return { session: withPlainTensors(ort, await ort.InferenceSession.create(model, settings)), provider: "webgpu", threads: used };
}

/** One of onnxruntime-web's sessions, taking and giving tensors as ours do. */
export function withPlainTensors(ort, session) {
  const mapped = (tensors, change) => Object.fromEntries(Object.entries(tensors).map(([name, t]) => [name, change(t)]));
  return {
    inputNames: session.inputNames,
    outputNames: session.outputNames,
    async run(feeds, wanted = session.outputNames) {
      const outputs = await session.run(mapped(feeds, (t) => new ort.Tensor(t.type, t.data, t.dims)), wanted);
      return mapped(outputs, ({ type, data, dims }) => ({ type, data, dims }));
    },
    endProfiling: () => session.endProfiling(),
    release: () => session.release(),
  };
}

function bytesOf(model) {
  if (typeof model === "string" || model instanceof URL) return download(new URL(model, here())).then(({ bytes }) => bytes);
  if (ArrayBuffer.isView(model)) return new Uint8Array(model.buffer, model.byteOffset, model.byteLength);
  if (model instanceof ArrayBuffer) return new Uint8Array(model);
  throw new TypeError("The model must be a URL, an ArrayBuffer or a typed array");
}

const here = () =>
  globalThis.document?.baseURI ?? globalThis.location?.href ?? process.getBuiltinModule("url").pathToFileURL("./");

async function readBuilds(base, { manifest, xnnpack }) {
  if (manifest) {
    const [{ webBuilds }, { json, bases }] = await Promise.all([import("./resolve.mjs"), downloadJson(base, "no-cache")]);
    return { builds: await webBuilds(json, base, manifest, xnnpack), bases };
  }
  const { json: list, bases } = await once(`list ${base}`, () => downloadJson(base));
  if (list?.format !== 1) throw new Error(`${base} is not a list of builds that this loader can read`);
  return { builds: list.builds, bases };
}

export async function createSession(source, given = {}) {
  const cores = globalThis.navigator?.hardwareConcurrency ?? globalThis.process?.getBuiltinModule("os").availableParallelism();
  const defaults = { threads: Math.min(cores ?? 1, MOST_THREADS), timeout: 30_000, xnnpack: true };
  const options = { ...defaults, ...Object.fromEntries(Object.entries(given).filter(([, value]) => value !== undefined)) };
  if (!Number.isInteger(options.threads) || options.threads < 1) throw new RangeError("threads must be 1 or more");
  const named = options.manifest?.url ?? options.builds;
  const base = named ? new URL(named, here()) : new URL("builds.json", import.meta.url);
  const [model, { builds, bases }] = await Promise.all([bytesOf(source), readBuilds(base, options)]);
  const engine = probe();
  const skipped = [];
  for (const { build, webgpu, refusal } of attempts(builds, engine)) {
    const threads = has(build, "threads") && engine.threads ? options.threads : 1;
    let reason = lack(build, engine) || refusal;
    try {
      if (!reason) return { ...(await (webgpu ? onGpu : onCpu)({ build, bases, threads, model, options })), build, skipped };
    } catch (error) {
      // No other build would read it either, so none is downloaded.
      if (error instanceof OrtError && error.code === NOT_A_MODEL) throw error;
      reason = String(error?.message ?? error);
    }
    skipped.push({ variant: build.variant, provider: webgpu ? "webgpu" : "cpu", reason });
  }
  const reasons = skipped.map(({ variant, provider, reason }) => `\n${variant} on ${provider}: ${reason}`);
  throw Object.assign(new Error(`No build could start a session.${reasons.join("")}`), { skipped });
}
