// Checks the options of createSession before anything is downloaded, and fills in their defaults.
import { LEVELS } from "./binding.mjs";
import { builtin } from "./download.mjs";

const MOST_THREADS = 4;
/** A longer one would fire at once. */
const LONGEST_TIMER = 2 ** 31 - 1;

const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
const isUrl = (value) => typeof value === "string" || value instanceof URL;
const isWhole = (least, most = Infinity) => (value) => Number.isInteger(value) && value >= least && value <= most;
const ofType = (type) => [`a ${type}`, (value) => typeof value === type];
const BOOLEAN = ofType("boolean");
const STRING = ofType("string");
const ADDRESS = ["a URL", isUrl];
const STRINGS = ["a list of strings", (value) => Array.isArray(value) && value.every(STRING[1])];
const isWeights = (file) => isUrl(file) || (typeof file?.path === "string" && "data" in file);

/** Each option, with what it must be, the test for that, and the kind of error. */
const SESSION = {
  graphOptimizationLevel: [`one of ${Object.keys(LEVELS).join(", ")}`, (value) => Object.hasOwn(LEVELS, value)],
  freeDimensionOverrides: ["an object of whole numbers", (value) => isObject(value) && Object.values(value).every(isWhole(0))],
  enableCpuMemArena: BOOLEAN,
  enableMemPattern: BOOLEAN,
  enableProfiling: BOOLEAN,
  logSeverityLevel: ["from 0 to 4", isWhole(0, 4), RangeError],
  extra: ["an object", isObject],
  externalData: ["a list of URLs or of { path, data }", (value) => Array.isArray(value) && value.every(isWeights)],
};
const LOADER = {
  manifest: ["an object", isObject],
  builds: ADDRESS,
  webgpu: ["a function that imports onnxruntime-web, or false", (value) => typeof value === "function" || value === false],
  softwareAdapter: BOOLEAN,
  xnnpack: BOOLEAN,
  threads: ["1 or more", isWhole(1), RangeError],
  timeout: ["a number of milliseconds", (value) => typeof value === "number" && value > 0, RangeError],
  worker: BOOLEAN,
  signal: ["an AbortSignal", (value) => typeof value.aborted === "boolean"],
  onProgress: ofType("function"),
};
const MANIFEST = {
  url: ADDRESS,
  host: STRING,
  version: STRING,
  keys: ["a list of keys in PEM", Array.isArray],
  allowUnsigned: BOOLEAN,
  name: STRING,
  features: STRINGS,
  modelSet: STRING,
  companions: ["an object of versions", (value) => isObject(value) && Object.values(value).every(STRING[1])],
  api: ["1 or more", isWhole(1), RangeError],
  commit: STRING,
};

function check(given, known, prefix = "") {
  const entries = Object.entries(given).filter(([, value]) => value !== undefined && value !== null);
  for (const [name, value] of entries) {
    if (!Object.hasOwn(known, name)) {
      const overlaps = (other) => [[name, other], [other, name]].some(([a, b]) => a.toLowerCase().includes(b.toLowerCase()));
      const near = Object.keys(known).find(overlaps);
      const advice = near ? `Did you mean ${prefix}${near}?` : `The options are ${Object.keys(known).join(", ")}.`;
      throw new TypeError(`There is no option ${prefix}${name}. ${advice}`);
    }
    const [expected, isValid, Failure = TypeError] = known[name];
    if (!isValid(value)) throw new Failure(`${prefix}${name} must be ${expected}`);
  }
  return Object.fromEntries(entries);
}

export function checkOptions(given) {
  if (!isObject(given)) throw new TypeError("The options must be an object");
  const options = check(given, { ...LOADER, ...SESSION });
  if (options.manifest) {
    options.manifest = check(options.manifest, MANIFEST, "manifest.");
    const missing = ["url", "host", "version"].find((name) => !options.manifest[name]);
    if (missing) throw new TypeError(`manifest.${missing} is missing`);
  }
  const cores = globalThis.navigator?.hardwareConcurrency ?? builtin("os")?.availableParallelism() ?? 1;
  return { threads: Math.min(cores, MOST_THREADS), ...options, timeout: Math.min(options.timeout ?? 30_000, LONGEST_TIMER) };
}

/** Those that describe the session. They have the names that onnxruntime-web gives them. */
export const sessionOptions = (options) =>
  Object.fromEntries(Object.keys(SESSION).flatMap((name) => (options[name] === undefined ? [] : [[name, options[name]]])));
