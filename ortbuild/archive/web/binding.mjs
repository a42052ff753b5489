// Sessions on an ONNX Runtime module, through the functions that it exports. loader.mjs is the way in.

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
  [10, ["float16", Uint16Array]],
  [11, ["float64", Float64Array]],
  [12, ["uint32", Uint32Array]],
  [13, ["uint64", BigUint64Array]],
  [21, ["uint4", Uint8Array]],
  [22, ["int4", Uint8Array]],
]);
const LEVELS = { disabled: 0, basic: 1, extended: 2, all: 99 };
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
      if (typeof error !== "number") throw error;
      throw new OrtError("The runtime threw a C++ exception, and this build catches none", 6);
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
    const fits = data instanceof Storage || (type === "float16" && data?.BYTES_PER_ELEMENT === 2);
    if (!fits) throw new TypeError(`The data of the ${type} input ${name} must be a ${Storage.name}`);
    if (!dims.every((size) => Number.isInteger(size) && size >= 0) || data.length !== storedLength(type, dims)) {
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

  names(session) {
    const { module } = this;
    const [inputs, outputs] = this.get(2, (...out) => module._OrtGetInputOutputCount(session, ...out));
    const name = (index) => {
      // From 1.22 on, one function gives the name and the type of inputs and outputs alike.
      if (module._OrtGetInputOutputMetadata) {
        const [text, type] = this.get(2, (...out) => module._OrtGetInputOutputMetadata(session, index, ...out));
        if (type) module._OrtFree(type);
        return text;
      }
      return index < inputs ? module._OrtGetInputName(session, index) : module._OrtGetOutputName(session, index - inputs);
    };
    const all = Array.from({ length: inputs + outputs }, (_, index) =>
      module.UTF8ToString(this.borrow(name(index), module._OrtFree)),
    );
    return [all.slice(0, inputs), all.slice(inputs)];
  }
}

class Session {
  #module;
  #handle;

  constructor(call, handle) {
    this.#module = call.module;
    this.#handle = handle;
    [this.inputNames, this.outputNames] = call.names(handle);
  }

  async run(feeds, wanted = this.outputNames) {
    const module = this.#module;
    if (!this.#handle) throw new Error("The session has been released");
    return Call.make(module, (call) => {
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
    const module = this.#module;
    if (this.#handle) Call.make(module, (call) => call.borrow(module._OrtEndProfiling(this.#handle), module._OrtFree));
  }

  async release() {
    if (this.#handle) this.#module._OrtReleaseSession(this.#handle);
    this.#handle = 0;
  }
}

/** Start a module from its glue's URL and its bytes. */
export async function start(glue, wasmBinary, threads) {
  const { default: create } = await import(/* webpackIgnore: true */ /* @vite-ignore */ glue);
  // The bytes are loaded already, but the glue still works out their URL, which it cannot from a blob's.
  const module = await create({ wasmBinary, numThreads: threads, locateFile: (name) => name });
  Call.make(module, (call) => call.check(module._OrtInit(threads, LOG_ERRORS)));
  return module;
}

export async function open(module, model, provider, options) {
  const { graphOptimizationLevel = "all", enableProfiling = false, externalData = [] } = options;
  if (!Object.hasOwn(LEVELS, graphOptimizationLevel)) {
    throw new TypeError(`graphOptimizationLevel must be one of ${Object.keys(LEVELS).join(", ")}`);
  }
  return Call.make(module, (call) => {
    const level = LEVELS[graphOptimizationLevel];
    const created = module._OrtCreateSessionOptions(level, 0, 0, 0, enableProfiling, 0, 0, LOG_ERRORS, 0, 0);
    const settings = call.borrow(created, module._OrtReleaseSessionOptions);
    return then(provider && module._OrtAppendExecutionProvider(settings, call.text(provider), 0, 0, 0), (status) => {
      call.check(status);
      call.afterwards(module.unmountExternalData);
      for (const { path, data } of externalData) module.mountExternalData(path, data);
      const session = module._OrtCreateSession(call.bytes(model), model.byteLength, settings);
      return then(session, (handle) => new Session(call, call.handle(handle)));
    });
  });
}
