interface Storage {
  float32: Float32Array;
  float64: Float64Array;
  /** An output is a Float16Array where the engine has one, and elsewhere the bits of each value. An input may be either. */
  float16: Uint16Array | (typeof globalThis extends { Float16Array: { prototype: infer Array } } ? Array : never);
  int8: Int8Array;
  int16: Int16Array;
  int32: Int32Array;
  int64: BigInt64Array;
  uint8: Uint8Array;
  uint16: Uint16Array;
  uint32: Uint32Array;
  uint64: BigUint64Array;
  bool: Uint8Array;
  /** Two values to a byte. */
  int4: Uint8Array;
  uint4: Uint8Array;
  string: string[];
}

export type Tensor = { [T in keyof Storage]: { type: T; data: Storage[T]; dims: readonly number[] } }[keyof Storage];

export type Source = string | URL | Blob | ArrayBufferLike | ArrayBufferView;

export type Metadata =
  | { name: string; isTensor: true; type: keyof Storage; shape: readonly (number | string)[] }
  | { name: string; isTensor: false };

export interface Session {
  readonly inputNames: readonly string[];
  readonly outputNames: readonly string[];
  /** From ONNX Runtime 1.22 on. */
  readonly inputMetadata?: readonly Metadata[];
  readonly outputMetadata?: readonly Metadata[];
  /** Every output, or only the named ones. On the CPU it keeps the calling thread busy, unless `worker` is set. */
  run(feeds: Record<string, Tensor>, outputs?: readonly string[]): Promise<Record<string, Tensor>>;
  /** With `enableProfiling`, writes the runtime's profile to the console. */
  endProfiling(): void;
  release(): Promise<void>;
}

export interface Build {
  id: string;
  variant: string;
  version: string;
  eps: string[];
  features: string[];
  /** A bundler may rewrite the glue, so through `index.mjs` it has only a path. */
  glue: { path: string; sha256?: string; size?: number };
  wasm: { path: string; sha256: string; size: number };
}

export interface ManifestOptions {
  url: string | URL;
  host: string;
  version: string;
  /** Public keys, as the text of their PEM files. One must have signed the manifest. */
  keys?: readonly string[];
  /** With no keys, trust whoever serves it. */
  allowUnsigned?: boolean;
  /** The name that the manifest must have. It replaces the one that the page remembers. */
  name?: string;
  /** `minimal` or `reduced`, for a page that can use such a build. */
  features?: readonly string[];
  /** The name of the models that a reduced build must be for. */
  modelSet?: string;
  /** Versions of other libraries, by name. */
  companions?: Record<string, string>;
  api?: number;
  commit?: string;
}

export interface Progress {
  url: string;
  loaded: number;
  /** If it is known. A file's last report has `loaded` equal to this. */
  total?: number;
}

export interface Options {
  /** Take the builds from a published manifest, and not from `builds.json`. */
  manifest?: ManifestOptions;
  /** The URL of `builds.json`. Default: the builds that were exported with the loader. */
  builds?: string | URL;
  /** `() => import("onnxruntime-web/webgpu")`, which has the kernels. It is called only if there is an adapter.
   * Default: the script that `export npm --web-package` packed. */
  webgpu?: (() => Promise<unknown>) | false;
  /** Accept a WebGPU adapter that runs on the CPU. Default: false. */
  softwareAdapter?: boolean;
  /** Use XNNPACK in a build that has it. Default: if the module has one thread. */
  xnnpack?: boolean;
  /** Default: the cores, up to 4. The first session on a build decides. */
  threads?: number;
  /** The milliseconds that a downloaded build has to start. Default: 30,000. */
  timeout?: number;
  /** Run the module in a worker, so that the page stays responsive. WebGPU stays on the calling thread. Default: false. */
  worker?: boolean;
  /** Cancels the downloads and the start. The promise is rejected with its reason. */
  signal?: AbortSignal;
  /** Called as the model, its weights and the build's files arrive. */
  onProgress?: (progress: Progress) => void;
  /** Default: "all". Older releases lack "layout". */
  graphOptimizationLevel?: "disabled" | "basic" | "extended" | "layout" | "all";
  /** Sizes for the model's named dimensions. */
  freeDimensionOverrides?: Record<string, number>;
  enableCpuMemArena?: boolean;
  enableMemPattern?: boolean;
  enableProfiling?: boolean;
  /** From 0, verbose, to 4, fatal. */
  logSeverityLevel?: 0 | 1 | 2 | 3 | 4;
  /** The session's configuration entries, such as `{ session: { disable_prepacking: true } }`. */
  extra?: Record<string, unknown>;
  /** A model's files of weights, each by the path that the model gives. A bare URL's path is its file name. */
  externalData?: readonly (string | URL | { path: string; data: Source })[];
}

export interface Skipped {
  variant: string;
  provider: "webgpu" | "cpu";
  reason: string;
}

export interface Choice {
  session: Session;
  build: Build;
  provider: "webgpu" | "xnnpack" | "cpu";
  threads: number;
  /** The better ways to run, each with why it was passed over. */
  skipped: Skipped[];
  /** Frees the module: its memory, its threads and every session on it. On WebGPU, only the sessions. */
  unload(): Promise<void>;
}

/** If no build works, the error has `skipped`. If the page's policy forbids them all, its `code` is "policy". */
export function createSession(model: Source, options?: Options): Promise<Choice>;

/** What this engine and page allow. */
export function probe(): { simd: boolean; relaxedSimd: boolean; jspi: boolean; sharedMemory: boolean; threads: boolean };

/** One of onnxruntime-web's sessions, with the interface of ours. `ort` is that package. */
export function withPlainTensors(ort: unknown, session: unknown): Session;

export class OrtError extends Error {
  /** The runtime's OrtErrorCode. */
  readonly code: number;
}
