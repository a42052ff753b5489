// Answers a WebRunner's requests, under Node or in a page. server.py describes the messages.

const inNode = typeof document === "undefined";
const exchange = inNode ? process.argv[2] : new URL("exchange", import.meta.url);
const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  float16: Uint16Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
};

// The runtime prints its profile, and the glue keeps the function that it finds here when it starts.
let printed = [];
console.log = (line) => printed.push(line);
if (inNode) {
  // Threaded glue writes to the descriptor.
  const fs = process.getBuiltinModule("fs");
  const write = fs.writeSync;
  fs.writeSync = (file, ...rest) => (file === 1 ? printed.push(rest[0]) : write(file, ...rest));
}

const sessions = new Map();
let handles = 0;
let loader;
let config;

async function published(provider) {
  const ort = await import(config.package);
  const { glue, wasm } = config;
  Object.assign(ort.env.wasm, { wasmPaths: { mjs: glue, wasm }, numThreads: config.threads });
  ort.env.logLevel = "error";
  return async (model, options) => {
    const session = await ort.InferenceSession.create(model, { ...options, executionProviders: [provider] });
    return { session: loader.withPlainTensors(ort, session), threads: ort.env.wasm.numThreads };
  };
}

function feedsOf(tensors, buffers) {
  const feed = ({ type, dims, strings, buffer }) => {
    return { type, dims, data: strings ?? new (ARRAYS[type] ?? Uint8Array)(buffers[buffer].buffer) };
  };
  return Object.fromEntries(Object.entries(tensors).map(([name, tensor]) => [name, feed(tensor)]));
}

const methods = {
  async start(args) {
    config = args;
    loader = await import(config.loader);
    const adapter = config.needsAdapter ? await globalThis.navigator?.gpu?.requestAdapter() : null;
    return {
      ...loader.probe(),
      engine: inNode ? `Node ${process.versions.node}` : navigator.userAgent,
      adapter: adapter ? [adapter.info.vendor, adapter.info.architecture].join(" ") : null,
      webnn: Boolean(config.needsAdapter && (await globalThis.navigator?.ml?.createContext().catch(() => null))),
    };
  },

  async open({ provider, profile, level, external }, [model, ...weights]) {
    const externalData = external.map((path, at) => ({ path, data: weights[at] }));
    const options = { enableProfiling: profile, graphOptimizationLevel: level, externalData };
    const { session, build, ...choice } = config.dropIn && provider !== "xnnpack"
      ? await (await published(provider === "cpu" ? "wasm" : provider))(model, options)
      : await loader.createSession(model, {
          ...options,
          threads: config.threads,
          xnnpack: provider === "xnnpack",
          webgpu: config.package ? () => import(config.package) : undefined,
          ...config.options,
        });
    sessions.set(++handles, session);
    return { ...choice, variant: build?.variant, handle: handles, inputs: session.inputNames, outputs: session.outputNames };
  },

  async run({ handle, feeds }, buffers, reply) {
    const session = sessions.get(handle);
    const outputs = await session.run(feedsOf(feeds, buffers));
    return session.outputNames.map((name) => {
      const { type, dims, data } = outputs[name];
      return type === "string" ? { type, dims, strings: data } : { type, dims, buffer: reply.push(data) - 1 };
    });
  },

  async time({ handle, feeds }, buffers) {
    const inputs = feedsOf(feeds, buffers);
    const began = performance.now();
    await sessions.get(handle).run(inputs);
    return (performance.now() - began) / 1000;
  },

  async profile({ handle }) {
    printed = [];
    sessions.get(handle).endProfiling();
    return printed.join("\n");
  },

  async release({ handle }) {
    await sessions.get(handle).release();
    sessions.delete(handle);
  },
};

function pack(message, buffers) {
  const head = new TextEncoder().encode(JSON.stringify({ ...message, sizes: buffers.map((data) => data.byteLength) }));
  return new Blob([Uint32Array.of(head.length), head, ...buffers]);
}

function unpack(data) {
  let at = 4 + new DataView(data).getUint32(0, true);
  const message = JSON.parse(new TextDecoder().decode(data.slice(4, at)));
  return [message, message.sizes.map((size) => new Uint8Array(data.slice(at, (at += size))))];
}

async function answer({ method, args }, buffers) {
  const reply = [];
  try {
    return pack({ result: await methods[method](args, buffers, reply) }, reply);
  } catch (error) {
    const text = typeof error === "number" ? "the runtime threw a C++ exception" : String(error?.message ?? error);
    // After a trap the module's memory is in no known state. The loader passes on only the text of one.
    const trapped = error instanceof WebAssembly.RuntimeError || /Aborted\(|unreachable|out of bounds$/m.test(text);
    return pack({ error: text, trapped }, []);
  }
}

try {
  for (let body = null; ; ) {
    const response = await fetch(exchange, { method: "POST", body });
    if (!response.ok) break;
    // An empty request only keeps the connection from timing out.
    body = response.status === 204 ? null : await answer(...unpack(await response.arrayBuffer()));
  }
} finally {
  if (inNode) process.exit();
  window.close();
}
