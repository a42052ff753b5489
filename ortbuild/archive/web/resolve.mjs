// Checks a manifest's signature and chooses among its builds. docs/reference/formats.md specifies both.

export class ManifestError extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** Orders numbers, strings and nested lists of them. A list comes before those that it begins. */
function compare(one, other) {
  if (!Array.isArray(one)) return one < other ? -1 : Number(one > other);
  for (let at = 0; at < Math.min(one.length, other.length); at++) {
    const order = compare(one[at], other[at]);
    if (order) return order;
  }
  return one.length - other.length;
}

function numbers(text) {
  const parts = text.split(".").map(BigInt);
  while (parts.at(-1) === 0n) parts.pop();
  return parts;
}

const NUMBERS = /^\d+(\.\d+)*$/;
const WORDS = String.raw`[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*`;
const PEP440 =
  /^(?:(\d+)!)?(\d+(?:\.\d+)*)(?:[-_.]?(alpha|a|beta|b|preview|pre|c|rc)[-_.]?(\d*))?(?:-(\d+)|[-_.]?(?:post|rev|r)[-_.]?(\d*))?(?:[-_.]?dev[-_.]?(\d*))?(?:\+([a-z0-9]+(?:[-_.][a-z0-9]+)*))?$/i;

/** Each gives an epoch, release numbers and a stage, or nothing. */
const SCHEMES = {
  numeric(text) {
    const found = /^(\d+(?:\.\d+)*)(?:[-+_~.]?[A-Za-z][\w.+~-]*|[-+_~][\w.+~-]+)?$/.exec(text);
    return found && [0, numbers(found[1]), [0]];
  },
  firefox(text) {
    if (NUMBERS.test(text)) return [0, numbers(text), [2]];
    // Only Firefox 1.5 and 2.0 had a fourth number. Before a suffix it does not count.
    const shortened = text.replace(/^(1\.5\.0|2\.0\.0)\.\d+/, "$1");
    const found = /^(\d+\.\d+(?:\.\d+)?)(?:a([12])|b(\d+)|rc\d+|esr)?-?(?:build\d+)?$/i.exec(shortened);
    return found && [0, numbers(found[1]), found[2] ? [0, BigInt(found[2])] : found[3] ? [1, BigInt(found[3])] : [2]];
  },
  semver(text) {
    const found = new RegExp(String.raw`^(\d+(?:\.\d+)*)(?:-(${WORDS}))?(?:\+${WORDS})?$`).exec(text);
    const words = found?.[2]?.split(".").map((word) => (/^\d+$/.test(word) ? [0, BigInt(word)] : [1, word]));
    return found && [0, numbers(found[1]), words ? [0, ...words] : [1]];
  },
  pep440(text) {
    const found = PEP440.exec(text.toLowerCase());
    if (!found) return;
    const [, epoch = 0, release, kind, count, shortPost, post = shortPost, dev, local] = found;
    const onlyDev = post === undefined && dev !== undefined;
    const pre = kind ? [1, { a: 0, b: 1 }[kind[0]] ?? 2, BigInt(count)] : [onlyDev ? 0 : 2];
    const parts = local?.split(/[-_.]/).map((part) => (/^\d+$/.test(part) ? [1, BigInt(part)] : [0, part])) ?? [];
    const stage = [pre, post === undefined ? -1 : BigInt(post), dev === undefined ? Infinity : BigInt(dev), parts];
    return [BigInt(epoch), numbers(release), stage];
  },
};

function parseVersion(text, scheme) {
  const bare = text.trim().replace(/^v/i, "");
  const key = bare.length <= 200 && Object.hasOwn(SCHEMES, scheme) && SCHEMES[scheme](bare);
  if (!key) throw new ManifestError("bad-version", `${text} is not a version in the scheme ${scheme}`);
  return key;
}

/** A bound of numbers alone stands before its own pre-releases. */
function isWithin(version, range, scheme) {
  if (range === "*") return true;
  return range.split(",").every((clause) => {
    const text = clause.replace(/^(>=|<)/, "");
    const order = compare(version, NUMBERS.test(text) ? [0, numbers(text), []] : parseVersion(text, scheme));
    return clause[0] === "<" ? order < 0 : order >= 0;
  });
}

const KNOWN = "platform arch linkage features model_set glibc os cpu driver cuda_arches libraries runtime devices companions".split(" ");
const OPT_IN = "extended-minimal minimal no-exception-catching no-exceptions reduced relaxed-simd simd simulator threads java python".split(" ");
const ABI = ["mingw", "static-crt", "wasm-exceptions"];
const BINDING = ["custom-ops", "full-exception-catching", "hardening", "simulator", "unversioned-soname", "java", "python", ...ABI];
const isBelow = (version, floor) => version && floor && compare(numbers(version), numbers(floor)) < 0;
const isAddOn = (entry) => Boolean(entry.requires.runtime);
const major = (arch) => Math.floor(arch / 10);
const runsOn = (card) => (arch) => parseInt(arch) <= card && (arch.endsWith("+ptx") || major(parseInt(arch)) === major(card));

const NO_GLIBC = /^(0+(\.0+)*|none|musl)$/i;

let header;

/** Whether this is Node on a Linux with another C library, such as Alpine's musl. */
function lacksGlibc() {
  header ??= globalThis.process?.platform === "linux" && process.report?.getReport().header;
  return Boolean(header?.nodejsVersion) && !header.glibcVersionRuntime;
}

/** The code of the first requirement that the host does not meet. */
function unmet(entry, query, needs) {
  const { requires } = entry;
  if (requires.platform !== query.platform) return "platform";
  if (requires.arch !== query.arch && requires.arch !== "universal") return "arch";
  if (Object.keys(requires).some((key) => !KNOWN.includes(key))) return "unknown-requirement";
  if (!isAddOn(entry) && requires.linkage !== (query.features.includes("static") ? "static" : "shared")) return "linkage";
  if (requires.features?.some((name) => !query.features.includes(name))) return "features";
  const built = [...entry.features, ...(requires.arch === "universal" ? ["simulator"] : [])];
  if (!isAddOn(entry) && query.features.some((name) => BINDING.includes(name) && !built.includes(name))) return "missing-feature";
  if (entry.features.includes("reduced") && (requires.model_set ?? null) !== (query.modelSet ?? null)) return "model-set";
  if (query.platform === "linux" && NO_GLIBC.test(query.glibc)) return "glibc";
  const floor = ["glibc", "os"].find((name) => isBelow(query[name], requires[name]));
  if (floor) return floor;
  if (query.cpu && requires.cpu?.[query.arch]?.some((name) => !query.cpu.includes(name))) return "cpu";
  const devices = query.devices?.flatMap((name) => [name, name.split(":")[0]]);
  if (devices && requires.devices?.length && !requires.devices.some((name) => devices.includes(name))) return "devices";
  if (isBelow(query.driver, requires.driver)) return "driver";
  if (query.cudaArch && requires.cuda_arches?.length && !requires.cuda_arches.some(runsOn(query.cudaArch))) return "cuda-arch";
  const hasMachineCode = requires.cuda_arches?.map((arch) => arch.replace("+ptx", "")).some(runsOn(query.cudaArch));
  if (query.cudaArch && !hasMachineCode && isBelow(query.driver, entry.ptx_driver)) return "ptx-driver";
  const present = query.libraries?.map((name) => name.toLowerCase());
  if (present && requires.libraries?.some((name) => !present.includes(name.toLowerCase()))) return "libraries";
  const given = new Map(Object.entries(query.companions ?? {}).map(([name, version]) => [name.toLowerCase(), version]));
  for (const [name, range] of Object.entries(requires.companions ?? {})) {
    if (given.has(name) && !isWithin(parseVersion(given.get(name), "semver"), range, "semver")) return "companion";
  }
  const sure = (need) => entry.api_version - (entry.snapshot && !(entry.commit && entry.commit === need.commit));
  if (!isAddOn(entry) && needs.some((need) => sure(need) < need.api_version)) return "api";
}

/** Likewise for an add-on, once the runtime is chosen. */
function unfit(entry, runtime, wanted) {
  if (entry.eps.length !== 1 || !wanted.includes(entry.eps[0])) return "eps";
  if (!runtime) return "runtime";
  if (runtime.eps.includes(entry.eps[0])) return "eps";
  if (runtime.features.includes("minimal")) return "runtime";
  if (!isWithin(parseVersion(runtime.version, "numeric"), entry.requires.runtime, "numeric")) return "runtime";
}

const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/** Checks the fields on which trust depends. A missing serial or a malformed expiry would pass every comparison. */
function checkFormat(signed) {
  if (Number.isInteger(signed?.format) && signed.format !== 1) {
    throw new ManifestError("newer-format", `The manifest has format ${signed.format}, and this loader reads 1`);
  }
  const { format, name, serial, expires, hosts, entries } = signed ?? {};
  const matches = (pattern, value) => typeof value === "string" && pattern.test(value);
  const valid = {
    format: format === 1,
    name: matches(/^[a-z0-9][a-z0-9._-]{0,99}$/, name),
    serial: Number.isInteger(serial) && serial >= 1,
    expires: (expires ?? null) === null || matches(/^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$/, expires),
    hosts: isObject(hosts),
    entries: Array.isArray(entries),
  };
  const field = Object.keys(valid).find((each) => !valid[each]);
  if (field) throw new ManifestError("bad-manifest", `The manifest has no valid signed.${field}`);
}

/** The builds that fit, best first, the add-ons for the best, and the code of why each other one does not. */
export function resolve({ signed }, asked, now = new Date()) {
  const query = { ...asked, host: asked.host.toLowerCase(), eps: [...(asked.eps ?? []), "cpu"], features: asked.features ?? [] };
  if (query.platform === "linux" && !query.glibc && lacksGlibc()) query.glibc = "none";
  checkFormat(signed);
  if (signed.expires && signed.expires <= now.toISOString().replace(/\.\d+/, "")) {
    throw new ManifestError("expired-manifest", `The manifest expired at ${signed.expires}`);
  }
  if (!Object.hasOwn(signed.hosts, query.host)) throw new ManifestError("no-match", `The manifest has no builds for ${query.host}`);
  const { scheme, api = [] } = signed.hosts[query.host];
  const version = parseVersion(query.version, scheme);
  const rows = query.api ? [{ api_version: query.api, commit: query.commit }] : api.filter((row) => isWithin(version, row.versions, scheme));
  // Two rows of the highest version, with different commits, rule out as much as all of them.
  const highest = rows.reduce((most, row) => Math.max(most, row.api_version), 0);
  const needs = [...new Map(rows.filter((row) => row.api_version === highest).map((row) => [row.commit ?? null, row])).values()].slice(0, 2);
  const revoked = new Set(signed.revoked?.map(({ id }) => id));

  const fitting = new Map();
  const rejected = [];
  for (const entry of signed.entries.filter(({ host }) => host === query.host).reverse()) {
    const code = !isWithin(version, entry.versions, scheme) ? "versions" : revoked.has(entry.id) ? "revoked" : unmet(entry, query, needs);
    if (code) rejected.push({ entry, code });
    else if (!fitting.has(entry.id)) fitting.set(entry.id, entry);
  }

  const wanted = query.eps.slice(0, query.eps.indexOf("cpu"));
  const preference = (entry) => [...wanted, "cpu"].findIndex((ep) => ep === "cpu" || entry.eps.includes(ep));
  const unasked = (entry) => entry.eps.filter((ep) => ep !== "cpu" && !wanted.includes(ep)).length;
  const asksFor = (entry) => query.features.filter((name) => entry.features.includes(name)).length;
  const optIn = (entry) => [...OPT_IN, ...(entry.requires.linkage === "static" ? ABI : [])].filter((name) => entry.features.includes(name));
  const isUnrequested = (entry) => Number(optIn(entry).some((name) => !query.features.includes(name)));
  const entries = [...fitting.values()].filter((entry) => !isAddOn(entry));
  // A build that was replaced, as in a revert, does not win by its higher API version.
  const apiRanks = new Map();
  const limits = new Map();
  for (const entry of entries) {
    const series = `${entry.variant} ${entry.versions}`;
    apiRanks.set(entry, Math.min(entry.api_version, limits.get(series) ?? Infinity));
    if (entry.added) limits.set(series, apiRanks.get(entry));
  }
  const extensions = (entry) => entry.requires.cpu?.[query.arch]?.length ?? 0;
  const mayCrash = (entry) => Number(!query.cpu && extensions(entry) > 0);
  const suitability = (entry) => [isUnrequested(entry), mayCrash(entry), preference(entry), -asksFor(entry), unasked(entry), -apiRanks.get(entry)];
  // A fast build of what has since been replaced does not win by its speed.
  const latest = new Map([...entries].reverse().map((entry) => [String(suitability(entry)), entry]));
  const contents = (entry) => canonical([entry.version, entry.versions, entry.operators ?? []]);
  const isCurrent = (entry) => contents(entry) === contents(latest.get(String(suitability(entry))));
  const order = (entry) => [...suitability(entry), query.cpu && extensions(entry) && isCurrent(entry) ? -extensions(entry) : 0];
  const hasPlain = entries.some((entry) => entry.eps.length === 1 && entry.eps[0] === "cpu" && !mayCrash(entry));
  const isUnwanted = (entry) => hasPlain && preference(entry) === wanted.length && unasked(entry) > 0;
  const artifacts = entries.filter((entry) => !isUnwanted(entry)).sort((one, other) => compare(order(one), order(other)));
  const addOns = [...fitting.values()].filter(isAddOn).map((entry) => ({ entry, code: unfit(entry, artifacts[0], wanted) }));
  return {
    artifacts,
    addOns: addOns.flatMap(({ entry, code }) => (code ? [] : [entry])).sort((one, other) => preference(one) - preference(other)),
    rejected: [...entries.filter(isUnwanted).map((entry) => ({ entry, code: "eps" })), ...rejected, ...addOns.filter(({ code }) => code)],
  };
}

// The default order is by UTF-16 unit, which differs above U+FFFF.
const codePoints = (text) => Array.from(text, (letter) => letter.codePointAt(0));
const byCodePoint = (one, other) => compare(codePoints(one), codePoints(other));

function canonical(value) {
  if (Array.isArray(value)) return `[${value.map(canonical)}]`;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  return `{${Object.keys(value).sort(byCodePoint).map((key) => `${JSON.stringify(key)}:${canonical(value[key])}`)}}`;
}

const fromBase64 = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));

// The first 12 bytes of every Ed25519 public key in DER, and then its own 32.
const PUBLIC_KEY = /^MCowBQYDK2VwAyEA([A-Za-z0-9+/]{43}=)$/;

/** The bytes of each key in a PEM text. */
function publicKeys(pem) {
  const text = String(pem);
  const blocks = [...text.matchAll(/-----BEGIN ([A-Z ]+)-----([^]+?)-----END \1-----/g)];
  if (!blocks.length || blocks.length !== text.split("-----BEGIN").length - 1) throw new ManifestError("bad-key", "A key is not in PEM");
  return blocks.map(([, kind, body]) => {
    if (kind.includes("PRIVATE")) throw new ManifestError("bad-key", "A key is private, and a page must not hold it");
    // A secret store may have turned the line breaks into a backslash and an n.
    const found = kind === "PUBLIC KEY" && PUBLIC_KEY.exec(body.replace(/\\n|\s/g, ""));
    if (!found) throw new ManifestError("bad-key", "A key is not an Ed25519 public key");
    return fromBase64(found[1]);
  });
}

async function keyId(bytes) {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

function checkEnvelope(manifest) {
  checkFormat(manifest?.signed);
  if (!Array.isArray(manifest.signatures) || !manifest.signatures.every(isObject)) {
    throw new ManifestError("bad-manifest", "The manifest has no valid list of signatures");
  }
}

/** Throws unless one of `keys`, each the text of a public key in PEM, has signed it. */
export async function verify(manifest, keys) {
  const trusted = new Map();
  for (const bytes of keys.flatMap(publicKeys)) trusted.set(await keyId(bytes), bytes);
  checkEnvelope(manifest);
  const { signatures, signed } = manifest;
  if (!signatures.length) throw new ManifestError("missing-signature", "The manifest is not signed");
  if (!signatures.some(({ key }) => trusted.has(key))) {
    throw new ManifestError("wrong-key", "The manifest is signed only by keys that are not trusted");
  }
  const data = new TextEncoder().encode(`ortbuild-manifest-1\n${canonical(signed)}`);
  for (const { key, signature } of signatures.slice(0, 100)) {
    if (!trusted.has(key) || typeof signature !== "string" || !/^[A-Za-z0-9+/]{86}==$/.test(signature)) continue;
    const imported = await crypto.subtle.importKey("raw", trusted.get(key), "Ed25519", false, ["verify"]);
    if (await crypto.subtle.verify("Ed25519", imported, fromBase64(signature), data)) return;
  }
  throw new ManifestError("bad-signature", "The manifest has been changed since it was signed");
}

const seenHere = new Map();

/** Refuses a serial below one that was seen: in any earlier visit, where the page has storage. */
function remember(url, { name, serial }, isNamed) {
  const key = `ortbuild serial ${url}`;
  let seen = seenHere.get(key);
  const storage = (use) => {
    try {
      if (globalThis.document) use(localStorage);
    } catch {} // A sandboxed frame has none.
  };
  storage((kept) => (seen = JSON.parse(kept.getItem(key)) ?? seen));
  if (seen && seen.name !== name && !isNamed) throw new ManifestError("other-manifest", `The manifest is named ${name}, not ${seen.name}`);
  // Pages with the loader of 0.1.0 read and write only `name` and `serial`.
  const serials = new Map(seen && [...Object.entries(seen.serials ?? {}), [seen.name, seen.serial]]);
  if (serials.get(name) > serial) throw new ManifestError("older-serial", `The manifest has serial ${serial}, and ${serials.get(name)} was seen`);
  const state = { name, serial, serials: Object.fromEntries(serials.set(name, serial)) };
  seenHere.set(key, state);
  storage((kept) => kept.setItem(key, JSON.stringify(state)));
}

/** The modules that a page may load, in the form of `builds.json`. Its checks are in the order of `install`'s. */
export async function webBuilds(manifest, url, { keys, allowUnsigned, name, features = [], ...asked }, xnnpack) {
  if (keys?.length) await verify(manifest, keys);
  else if (allowUnsigned) checkEnvelope(manifest);
  else throw new ManifestError("usage", "A manifest needs keys, or allowUnsigned");
  if (name && manifest.signed.name !== name.toLowerCase()) throw new ManifestError("other-manifest", `The manifest is not named ${name}`);
  if (keys?.length) remember(url, manifest.signed, Boolean(name));
  // The loader weighs the engine's features itself, and says why it passes over a build.
  const engine = { platform: "wasm", arch: "wasm32", features: [...features, ...(asked.modelSet ? ["reduced"] : []), "simd", "relaxed-simd", "threads"] };
  const { artifacts, rejected } = resolve(manifest, { ...asked, ...engine, eps: ["webgpu", "jsep", ...(xnnpack ? ["xnnpack"] : [])] });
  const modules = artifacts.filter((entry) => entry.web);
  if (!modules.length) {
    const reasons = rejected.filter(({ code }) => code !== "platform").map(({ entry, code }) => `\n${entry.variant}: ${code}`);
    throw new ManifestError("no-match", `No build fits ${asked.host} ${asked.version}.${reasons.slice(0, 10).join("")}`);
  }
  const file = ({ url: path, sha256, size }) => ({ path, sha256, size });
  return modules.map(({ id, variant, version, eps, features, web }) => ({ id, variant, version, eps, features, glue: file(web.glue), wasm: file(web.wasm) }));
}
