// Starts a session on the best build that works here. loader.d.mts describes the interface.
import { OrtError, PolicyError } from "./binding.mjs";
import { builtin, bytesOf, downloadJson, toUrl, unlessAborted } from "./download.mjs";
import { checkOptions, sessionOptions } from "./options.mjs";
import { webBuilds } from "./resolve.mjs";
import { startOnCpu, startOnGpu, withPlainTensors } from "./runtimes.mjs";
import { beside } from "./scripts.mjs";
import { isKept, shared } from "./shared.mjs";

export { OrtError, withPlainTensors };

const NOT_A_MODEL = 7;
/** The last manifest that was accepted from each URL. */
const manifests = new Map();

/** Whether the engine accepts a module with these sections. */
const validates = (...sections) => WebAssembly.validate(Uint8Array.of(0, 97, 115, 109, 1, 0, 0, 0, ...sections));
/** The sections of one function that returns a vector. */
const returning = (...code) => [1, 5, 1, 96, 0, 1, 123, 3, 2, 1, 0, 10, code.length + 4, 1, code.length + 2, 0, ...code, 11];
const SPLAT_ZERO = [65, 0, 253, 15];
const RELAXED_SWIZZLE = [253, 128, 2];
const SHARED_MEMORY = [5, 4, 1, 3, 1, 1];

export function probe() {
  const sharedMemory = validates(...SHARED_MEMORY);
  const hasWorkers = typeof Worker === "function" || Boolean(builtin("worker_threads"));
  return {
    simd: validates(...returning(...SPLAT_ZERO)),
    relaxedSimd: validates(...returning(...SPLAT_ZERO, ...SPLAT_ZERO, ...RELAXED_SWIZZLE)),
    jspi: typeof WebAssembly.Suspending === "function",
    sharedMemory,
    threads: sharedMemory && hasWorkers && typeof SharedArrayBuffer === "function" && globalThis.crossOriginIsolated !== false,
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
  const why = globalThis.crossOriginIsolated ? "no worker can start here" : "the page is not cross-origin isolated";
  return [
    ...gpu.map((build) => ({ build, webgpu: true })),
    ...cpu.map((build) => ({ build, refusal: idle(build) && why })),
    ...[...cpu.filter(idle), ...gpu.filter((build) => !lack(build, engine))].map((build) => ({ build })),
  ];
}

/** A module that was started without a signature never serves a caller who requires one. */
const keyOf = (build, place, signed) => [build.id, build.glue.sha256, build.wasm.sha256, place, signed].join(" ");
const placeOf = (webgpu, options) => (webgpu ? "gpu" : options.worker ? "worker" : "here");

async function manifestBuilds(options, signal) {
  const url = toUrl(options.manifest.url);
  const signed = Boolean(options.manifest.keys?.length);
  const choose = ({ json }) => webBuilds(json, url, options.manifest, options.xnnpack !== false);
  let document;
  try {
    document = await downloadJson(url, "no-cache", signal);
  } catch (error) {
    // While the manifest cannot be had, the modules that it has started still serve, until it expires.
    const last = manifests.get(url.href);
    const isRunning = (build) => [true, false].some((webgpu) => isKept(keyOf(build, placeOf(webgpu, options), signed)));
    const builds = last ? (await choose(last)).filter(isRunning) : [];
    if (!builds.length) throw error;
    return { builds, bases: last.bases, signed };
  }
  const builds = await choose(document);
  manifests.set(url.href, document);
  return { builds, bases: document.bases, signed };
}

async function listedBuilds(options, watch) {
  const source = options.builds ? toUrl(options.builds) : beside.builds;
  if (Array.isArray(source)) return { builds: source, bases: [undefined], signed: false };
  return shared(`list ${source}`, watch, async ({ signal }) => {
    const { json, bases } = await downloadJson(source, undefined, signal);
    if (json?.format !== 1 || !Array.isArray(json.builds)) throw new Error(`${source} is not a list of builds that this loader can read`);
    return { builds: json.builds, bases, signed: false };
  });
}

async function downloadModel(source, { externalData = [] }, watch) {
  // A bare URL stands for the file of that name beside the model.
  const described = (file) => (file.path === undefined ? { path: decodeURIComponent(toUrl(file).pathname.split("/").pop()), data: file } : file);
  const weights = async ({ path, data }) => ({ path, data: await bytesOf(data, `The data of ${path}`, watch) });
  const [bytes, ...files] = await Promise.all([bytesOf(source, "The model", watch), ...externalData.map(described).map(weights)]);
  return { bytes, files };
}

async function openOn(attempt, model, options, watch) {
  const { build, webgpu, signed } = attempt;
  const { runtime, withoutThreads, forget } = await shared(keyOf(build, placeOf(webgpu, options), signed), watch, async (watch, forget) => {
    const started = await (webgpu ? startOnGpu : startOnCpu)(attempt, options, watch);
    // onnxruntime-web cannot let go of its module, so that one stays for later sessions.
    return { ...started, forget: webgpu ? () => {} : forget };
  });
  // In a module XNNPACK has one thread, so the CPU provider is the faster where there are more.
  const xnnpack = !webgpu && has(build, "xnnpack") && (options.xnnpack ?? runtime.threads === 1);
  const { bytes, files } = await model;
  const opening = runtime.open(bytes, xnnpack && "XNNPACK", { ...sessionOptions(options), externalData: files });
  const session = await unlessAborted(opening, watch.signal, (late) => late.release());
  const unload = () => (forget(), runtime.close());
  return { session, provider: webgpu ? "webgpu" : xnnpack ? "xnnpack" : "cpu", threads: runtime.threads, unload, withoutThreads };
}

async function chooseBuild(model, options, watch) {
  const { builds, bases, signed } = await (options.manifest ? manifestBuilds(options, watch.signal) : listedBuilds(options, watch));
  const engine = probe();
  const skipped = [];
  for (const { build, webgpu, refusal } of attempts(builds, engine)) {
    const skip = (reason) => skipped.push({ variant: build.variant, provider: webgpu ? "webgpu" : "cpu", reason });
    const threads = has(build, "threads") && engine.threads ? options.threads : 1;
    try {
      const reason = lack(build, engine) || refusal || (webgpu && options.webgpu === false && "the option webgpu is false");
      if (reason) throw new Error(reason);
      const { withoutThreads, ...choice } = await openOn({ build, bases, signed, webgpu, threads }, model, options, watch);
      if (withoutThreads) skip(`it has one thread, as ${withoutThreads}`);
      return { ...choice, build, skipped };
    } catch (error) {
      // No other build would do better, so none is downloaded.
      if (watch.signal.aborted || error instanceof PolicyError || (error instanceof OrtError && error.code === NOT_A_MODEL)) throw error;
      skip(String(error?.message ?? error));
    }
  }
  const reasons = skipped.map(({ variant, provider, reason }) => `\n${variant} on ${provider}: ${reason}`);
  throw Object.assign(new Error(`No build could start a session.${reasons.join("")}`), { skipped });
}

export async function createSession(source, given = {}) {
  const options = checkOptions(given);
  const { signal, onProgress } = options;
  signal?.throwIfAborted();
  // The first failure ends every download of this call.
  const stop = new AbortController();
  const cancel = () => stop.abort(signal.reason);
  signal?.addEventListener("abort", cancel);
  // A callback that throws is the page's own error, and no reason to pass over a build.
  const watch = { signal: stop.signal, onProgress: onProgress && ((progress) => queueMicrotask(() => onProgress(progress))) };
  const model = downloadModel(source, options, watch);
  model.catch((error) => stop.abort(error));
  try {
    return await chooseBuild(model, options, watch);
  } catch (error) {
    const isAddress = typeof source === "string" || source instanceof URL;
    if (isAddress && error instanceof OrtError) error.message = `${toUrl(source)}: ${error.message}`;
    stop.abort(error);
    throw stop.signal.reason;
  } finally {
    signal?.removeEventListener("abort", cancel);
  }
}
