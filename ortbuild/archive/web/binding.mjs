// Sessions on an ONNX Runtime module, through the functions that it exports. loader.mjs is the way in.
// It imports nothing, as a bundler copies it whole to be the script of the loader's worker.

// By ONNX's numbers for element types, with onnxruntime-web's names.
const TYPES = new Map([
  [1, ["float32", Float32Array]],
  [2, ["uint8", Uint8Array]],
  [3, ["int8", Int8Array]],
  [4, ["uint16", Uint16Array]],
  [5, ["int16", Int16Array]],
  [6, ["int32", Int32Array]],
  [7, ["int64", BigInt64Array]],
  [8, ["string", Array]],
  [9, ["bool", Uint8Array]],
  [10, ["float16", globalThis.Float16Array ?? Uint16Array]],
  [11, ["float64", Float64Array]],
  [12, ["uint32", Uint32Array]],
  [13, ["uint64", BigUint64Array]],
  [21, ["uint4", Uint8Array]],
  [22, ["int4", Uint8Array]],
]);
export const LEVELS = { disabled: 0, basic: 1, extended: 2, layout: 3, all: 99 };
export const WORKER_NAME = "ortbuild-loader";
export const RELEASED = "The session has been released";
export const UNLOADED = "The session's module has been unloaded";
const LOG_ERRORS = 3;
const ON_CPU = 1;
const POINTER = 4;

/** The runtime said no. `code` is its OrtErrorCode. */
export class OrtError extends Error {
  constructor(message, code) {
    super(message);
    this.name = "OrtError";
    this.code = code;
  }
}

/** The page forbids something that every build needs. */
export class PolicyError extends Error {
  name = "PolicyError";
  code = "policy";
}

/** 16-bit floats as numbers where the engine has that array, from either that or their bits. */
export function float16Data(data) {
  const [, Storage] = TYPES.get(10);
  return data instanceof Uint16Array ? new Storage(data.buffer, data.byteOffset, data.length) : data;
}

const nodeThreads = () => !globalThis.location && globalThis.process?.getBuiltinModule?.("worker_threads");

/** With JSPI, some of a module's functions return promises. Any other module is called with no wait between. */
const then = (value, next) => (value instanceof Promise ? value.then(next) : next(value));
const elements = (dims) => dims.reduce((count, size) => count * size, 1);
const storedLength = (type, dims) => (type.endsWith("int4") ? Math.ceil(elements(dims) / 2) : elements(dims));

/** The memory and handles of one call into the module, all freed when it ends. */
class Call {
  #undo = [];

  constructor(module) {
    this.module = module;
  }

  static make(module, work) {
    const call = new Call(module);
    const stack = module.stackSave();
    const fail = (error) => {
      if (typeof error !== "number" && !(WebAssembly.Exception && error instanceof WebAssembly.Exception)) throw error;
      throw new OrtError("The runtime threw a C++ exception, and this build did not catch it", 6);
    };
    const end = () => {
      module.stackRestore(stack);
      for (const undo of call.#undo.reverse()) undo();
    };
    let result;
    try {
      result = work(call);
      return result instanceof Promise ? result.catch(fail).finally(end) : result;
    } catch (error) {
      fail(error);
    } finally {
      if (!(result instanceof Promise)) end();
    }
  }

  get heap() {
    // Any read through the glue renews its views, which go stale when another thread grows the memory.
    this.module.getValue(0, "i8");
    return this.module.HEAPU8;
  }

  afterwards(undo) {
    this.#undo.push(undo);
  }

  bytes(data) {
    const address = this.module._malloc(data.byteLength || 1) >>> 0;
    if (!address) throw new RangeError(`The module has no room for ${data.byteLength} more bytes`);
    this.afterwards(() => this.module._free(address));
    this.heap.set(new Uint8Array(data.buffer, data.byteOffset, data.byteLength), address);
    return address;
  }

  text(text) {
    return this.bytes(new TextEncoder().encode(`${text}\0`));
  }

  words(values) {
    return this.bytes(Uint32Array.from(values));
  }

  read(address, count) {
    return Array.from({ length: count }, (_, index) => this.module.getValue(address + index * POINTER, "*"));
  }

  /** Call a function whose last parameters receive `count` words. */
  get(count, action) {
    const out = this.words(Array(count).fill(0));
    this.check(action(...Array.from({ length: count }, (_, index) => out + index * POINTER)));
    return this.read(out, count);
  }

  check(status) {
    if (status) this.handle(0);
  }

  handle(address) {
    if (address) return address >>> 0;
    const [code, message] = this.get(2, this.module._OrtGetLastError);
    throw new OrtError(this.module.UTF8ToString(message), code);
  }

  /** A handle that `release` frees when the call ends. */
  borrow(address, release) {
    const handle = this.handle(address);
    this.afterwards(() => release(handle));
    return handle;
  }

  write(name, { type, data, dims }) {
    const [number, [, Storage] = []] = [...TYPES].find(([, [known]]) => known === type) ?? [];
    if (!Storage) throw new TypeError(`The input ${name} has the unknown type ${type}`);
    const fits = data instanceof Storage || (type === "float16" && data instanceof Uint16Array);
    if (!fits) throw new TypeError(`The data of the ${type} input ${name} must be a ${Storage.name}`);
    if (!dims?.every((size) => Number.isInteger(size) && size >= 0) || data.length !== storedLength(type, dims)) {
      throw new RangeError(`The input ${name} has ${data.length} values, which do not fit [${dims}]`);
    }
    const stored = type === "string" ? Uint32Array.from(data, (text) => this.text(text)) : data;
    const layout = [this.bytes(stored), stored.byteLength, this.words(dims), dims.length];
    return this.borrow(this.module._OrtCreateTensor(number, ...layout, ON_CPU), this.module._OrtReleaseTensor);
  }

  tensor(handle) {
    const { module } = this;
    const [number, address, shape, rank] = this.get(4, (...out) => module._OrtGetTensorData(handle, ...out));
    const dims = this.read(shape, rank);
    module._OrtFree(shape);
    const [type, Storage] = TYPES.get(number) ?? [];
    if (!type) throw new TypeError(`An output has the element type ${number}, which JavaScript cannot hold`);
    const length = storedLength(type, dims);
    if (type !== "string") {
      const copy = this.heap.slice(address, address + length * Storage.BYTES_PER_ELEMENT);
      return { type, dims, data: new Storage(copy.buffer) };
    }
    // The strings follow one another, and only the last ends in a zero.
    const starts = this.read(address, length);
    const data = starts.map((start, index) => {
      const end = starts[index + 1] ?? this.heap.indexOf(0, start);
      return new TextDecoder().decode(this.heap.slice(start, end));
    });
    module._OrtFree(address);
    return { type, dims, data };
  }

  /** A value's name, and its type and shape as the module lays them out: type, rank, the dimensions' names, their sizes. */
  metadata(session, index) {
    const { module } = this;
    const [text, address] = this.get(2, (...out) => module._OrtGetInputOutputMetadata(session, index, ...out));
    const name = module.UTF8ToString(this.borrow(text, module._OrtFree));
    const [number, rank] = address ? this.read(this.borrow(address, module._OrtFree), 2) : [];
    if (!number) return { name, isTensor: false };
    const words = this.read(address + 2 * POINTER, 2 * rank);
    const shape = words.slice(rank).map((size, at) => (words[at] ? module.UTF8ToString(words[at]) : size | 0));
    return { name, isTensor: true, type: TYPES.get(number)?.[0], shape };
  }

  describe(session) {
    const { module } = this;
    const [inputs, outputs] = this.get(2, (...out) => module._OrtGetInputOutputCount(session, ...out));
    const named = (index) => {
      const text = index < inputs ? module._OrtGetInputName(session, index) : module._OrtGetOutputName(session, index - inputs);
      return { name: module.UTF8ToString(this.borrow(text, module._OrtFree)) };
    };
    // Modules have types and shapes from 1.22 on.
    const hasMetadata = Boolean(module._OrtGetInputOutputMetadata);
    const all = Array.from({ length: inputs + outputs }, (_, index) => (hasMetadata ? this.metadata(session, index) : named(index)));
    const [inputMetadata, outputMetadata] = [all.slice(0, inputs), all.slice(inputs)];
    const [inputNames, outputNames] = [inputMetadata, outputMetadata].map((values) => values.map(({ name }) => name));
    return { inputNames, outputNames, ...(hasMetadata && { inputMetadata, outputMetadata }) };
  }

  sessionOptions({ graphOptimizationLevel = "all", logSeverityLevel = LOG_ERRORS, freeDimensionOverrides = {}, extra = {}, ...flags }) {
    const { module } = this;
    const [arena, pattern, profiling] = [flags.enableCpuMemArena, flags.enableMemPattern, flags.enableProfiling].map(Boolean);
    const created = module._OrtCreateSessionOptions(LEVELS[graphOptimizationLevel], arena, pattern, 0, profiling, 0, 0, logSeverityLevel, 0, 0);
    const options = this.borrow(created, module._OrtReleaseSessionOptions);
    for (const [name, size] of Object.entries(freeDimensionOverrides)) {
      this.check(module._OrtAddFreeDimensionOverride(options, this.text(name), size));
    }
    for (const [key, value] of configEntries(extra)) {
      // With these the session would go on reading the model's bytes, which are freed when it has opened.
      if (!key.startsWith("session.use_ort_model_bytes_")) this.check(module._OrtAddSessionConfigEntry(options, this.text(key), this.text(value)));
    }
    return options;
  }
}

/** The runtime's dotted keys and text values, from nested objects. */
const configEntries = (values, prefix = "") =>
  Object.entries(values).flatMap(([key, value]) =>
    typeof value === "object" ? configEntries(value ?? {}, `${prefix}${key}.`) : [[prefix + key, typeof value === "boolean" ? Number(value) : value]],
  );

class Session {
  #runtime;
  #handle;

  constructor(runtime, call, handle) {
    this.#runtime = runtime;
    this.#handle = handle;
    Object.assign(this, call.describe(handle));
  }

  async run(feeds, wanted = this.outputNames) {
    if (!this.#handle) throw new Error(RELEASED);
    return this.#runtime.call((call, module) => {
      const texts = (names) => call.words(names.map((name) => call.text(name)));
      const given = Object.entries(feeds);
      const values = call.words(given.map(([name, tensor]) => call.write(name, tensor)));
      const inputs = [texts(given.map(([name]) => name)), values, given.length];
      const results = call.words(wanted.map(() => 0));
      return then(module._OrtRun(this.#handle, ...inputs, texts(wanted), wanted.length, results, 0), (status) => {
        call.check(status);
        const outputs = call.read(results, wanted.length);
        call.afterwards(() => outputs.forEach((handle) => module._OrtReleaseTensor(handle)));
        return Object.fromEntries(wanted.map((name, index) => [name, call.tensor(outputs[index])]));
      });
    });
  }

  endProfiling() {
    if (!this.#handle || this.#runtime.isClosed) return;
    this.#runtime.call((call, module) => call.borrow(module._OrtEndProfiling(this.#handle), module._OrtFree));
  }

  async release() {
    if (this.#handle && !this.#runtime.isClosed) this.#runtime.call((_, module) => module._OrtReleaseSession(this.#handle));
    this.#handle = 0;
  }
}

/** A module that has started. Only this refers to it, so that after `close` its memory can be collected. */
class Runtime {
  #module;
  #workers;

  constructor(module, workers, threads) {
    this.#module = module;
    this.#workers = workers;
    this.threads = threads;
  }

  get isClosed() {
    return !this.#module;
  }

  call(work) {
    if (this.isClosed) throw new Error(UNLOADED);
    return Call.make(this.#module, (call) => work(call, call.module));
  }

  async open(model, provider, { externalData, ...settings }) {
    return this.call((call, module) => {
      const options = call.sessionOptions(settings);
      return then(provider && module._OrtAppendExecutionProvider(options, call.text(provider), 0, 0, 0), (status) => {
        call.check(status);
        call.afterwards(module.unmountExternalData);
        for (const { path, data } of externalData) module.mountExternalData(path, data);
        const session = module._OrtCreateSession(call.bytes(model), model.byteLength, options);
        return then(session, (handle) => new Session(this, call, call.handle(handle)));
      });
    });
  }

  async close() {
    this.#module = undefined;
    await Promise.all(this.#workers.splice(0).map((worker) => worker.terminate()));
  }
}

/** The glue has no way to stop its threads, so this notes in `workers` those that `create` starts from it. */
async function notingWorkers(glue, workers, create) {
  const home = nodeThreads() || globalThis;
  const { Worker } = home;
  const construct = (_, [url, ...rest], type) => {
    const worker = Reflect.construct(Worker, [url, ...rest], type);
    if (String(url) === glue) workers.push(worker);
    return worker;
  };
  home.Worker = new Proxy(Worker, { construct });
  try {
    return await create();
  } finally {
    home.Worker = Worker;
  }
}

async function importGlue(url) {
  try {
    return (await import(/* webpackIgnore: true */ /* @vite-ignore */ url)).default;
  } catch (cause) {
    if (!url.startsWith("blob:") || !(cause instanceof TypeError)) throw cause;
    throw new PolicyError("To run the script that was downloaded and checked, the content security policy needs blob: in script-src", { cause });
  }
}

/** Start a module from its bytes, and its glue's URL or default export. */
export async function start(glue, wasmBinary, wanted) {
  await WebAssembly.compile(Uint8Array.of(0, 97, 115, 109, 1, 0, 0, 0)).catch((cause) => {
    throw new PolicyError("The content security policy needs 'wasm-unsafe-eval' in script-src", { cause });
  });
  const factory = typeof glue === "string" ? await importGlue(glue) : glue;
  // Some browsers have no workers in a worker.
  const threads = nodeThreads() || typeof Worker === "function" ? wanted : 1;
  // The bytes are loaded already, but the glue still works out their URL, which it cannot from a blob's.
  const create = () => factory({ wasmBinary, numThreads: threads, locateFile: (name) => name });
  const workers = [];
  try {
    const runtime = new Runtime(await (threads > 1 ? notingWorkers(glue, workers, create) : create()), workers, threads);
    runtime.call((call, module) => call.check(module._OrtInit(threads, LOG_ERRORS)));
    return runtime;
  } catch (error) {
    workers.forEach((worker) => worker.terminate());
    throw error;
  }
}

/** In the loader's worker: answer remote.mjs, which knows a runtime or session by the id of the call that made it. */
function serve(port) {
  const targets = new Map([[null, { start }]]);
  port.onmessage = async ({ data: { id, target, method, args } }) => {
    try {
      const result = await targets.get(target)[method](...args);
      if (method === "release") targets.delete(target);
      if (method === "start" || method === "open") {
        targets.set(id, result);
        return port.postMessage({ id, result: { ...result, target: id } });
      }
      port.postMessage({ id, result }, Object.values(result ?? {}).flatMap(({ data }) => data.buffer ?? []));
    } catch (error) {
      port.postMessage({ id, error: { name: error?.name, message: String(error?.message ?? error), code: error?.code } });
    }
  };
  port.postMessage({});
}

if (nodeThreads()?.workerData === WORKER_NAME) serve(nodeThreads().parentPort);
else if (typeof DedicatedWorkerGlobalScope === "function" && self.name === WORKER_NAME) serve(self);
