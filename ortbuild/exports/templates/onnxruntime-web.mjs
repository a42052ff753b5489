// The interface of onnxruntime-web, on the loader and the builds of this package.
import * as common from "onnxruntime-common";
import { createSession } from "./index.mjs";
import { beside } from "./scripts.mjs";

export * from "onnxruntime-common";
export default common;

const { env, registerBackend } = common;
const LOG_LEVELS = ["verbose", "info", "warning", "error", "fatal"];
// onnxruntime-web ignores the options that it does not know, and its users pass those of other platforms.
const SESSION_OPTIONS = ["graphOptimizationLevel", "freeDimensionOverrides", "enableCpuMemArena", "enableMemPattern", "enableProfiling", "extra"];

function loaderOptions(options) {
  const providers = options.executionProviders.map((provider) => provider.name ?? provider);
  return {
    ...Object.fromEntries(SESSION_OPTIONS.map((name) => [name, options[name]])),
    externalData: options.externalData?.map((file) => (typeof file === "string" ? { path: file, data: file } : file)),
    logSeverityLevel: options.logSeverityLevel ?? LOG_LEVELS.indexOf(env.logLevel),
    webgpu: providers[0] === "webgpu" ? undefined : false,
    softwareAdapter: true,
    xnnpack: providers.includes("xnnpack") || undefined,
    threads: env.wasm.numThreads || undefined,
    worker: Boolean(env.wasm.proxy),
    timeout: env.wasm.initTimeout || Infinity,
  };
}

// `env.wasm.wasmPaths` and `wasmBinary` are never read. Libraries set them to Microsoft's files on a CDN.
const backend = {
  async init(name) {
    if (name === "webgpu" && !(await globalThis.navigator?.gpu?.requestAdapter())) throw new Error("There is no WebGPU adapter");
  },

  async createInferenceSessionHandler(model, options) {
    const asked = loaderOptions(options);
    const { session, provider, skipped } = await createSession(model, asked);
    if (asked.webgpu !== false && provider !== "webgpu") console.warn(`The session runs on the CPU, as ${skipped[0].reason}`);
    const { inputNames, outputNames, inputMetadata, outputMetadata } = session;
    return {
      ...{ inputNames, outputNames, inputMetadata, outputMetadata },
      async run(feeds, fetches) {
        const outputs = await session.run(feeds, Object.keys(fetches));
        for (const [name, given] of Object.entries(fetches).filter(([, tensor]) => tensor)) {
          const { type, dims, data } = outputs[name];
          if (given.type !== type || String(given.dims) !== String(dims)) {
            throw new TypeError(`The output ${name} is ${type}[${dims}], and the tensor for it is ${given.type}[${given.dims}]`);
          }
          if (type === "string") Object.assign(given.data, data);
          else given.data.set(data);
          outputs[name] = given;
        }
        return outputs;
      },
      dispose: () => session.release(),
      startProfiling() {},
      endProfiling: () => session.endProfiling(),
    };
  },
};

const hasXnnpack = beside.builds.some((build) => build.eps.includes("xnnpack"));
for (const name of ["cpu", "wasm", ...(beside.webgpu ? ["webgpu"] : []), ...(hasXnnpack ? ["xnnpack"] : [])]) {
  registerBackend(name, backend, name === "webgpu" ? 5 : 10);
}
if (!env.versions.web) Object.defineProperty(env.versions, "web", { value: beside.builds[0].version, enumerable: true });
