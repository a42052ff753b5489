// Downloads that report their progress, can be cancelled, and are checked against their hashes.

/** One of Node's modules, where there is Node. Bundlers do not try to resolve it. */
export const builtin = (name) => globalThis.process?.getBuiltinModule?.(name);

/** Relative addresses start at the page, the worker's script or the working folder. */
export const toUrl = (address) =>
  new URL(address, globalThis.document?.baseURI ?? globalThis.location?.href ?? builtin("url").pathToFileURL("./"));

/** Like `promise`, but ends with `signal`. A value that comes after that goes to `discard`. */
export function unlessAborted(promise, signal, discard = () => {}) {
  return new Promise((resolve, reject) => {
    const abort = () => {
      reject(signal.reason);
      promise.then(discard).catch(() => {});
    };
    if (signal.aborted) return abort();
    signal.addEventListener("abort", abort);
    promise.finally(() => signal.removeEventListener("abort", abort)).then(resolve, reject);
  });
}

async function readBody(response, size, limit, report) {
  let bytes = new Uint8Array(size ?? 65536);
  let loaded = 0;
  const reader = response.body?.getReader();
  for (let chunk; reader && (chunk = (await reader.read()).value); ) {
    if (loaded + chunk.length > limit) return reader.cancel();
    if (loaded + chunk.length > bytes.length) {
      const larger = new Uint8Array(Math.ceil(1.5 * (loaded + chunk.length)));
      larger.set(bytes);
      bytes = larger;
    }
    bytes.set(chunk, loaded);
    loaded += chunk.length;
    if (loaded !== size) report(loaded, loaded < size ? size : undefined);
  }
  return bytes.subarray(0, loaded);
}

async function fromServer(url, { sha256, size, cache }, signal, report) {
  // Outside a secure context only fetch can hash, and it then gives no progress.
  const digest = !globalThis.crypto?.subtle && sha256?.replace(/../g, (pair) => String.fromCharCode(parseInt(pair, 16)));
  const unreachable = (cause) => {
    throw new Error(`${url} ${digest ? "is not the file that the list of builds names, or " : ""}cannot be fetched`, { cause });
  };
  const response = await fetch(url, { cache, signal, integrity: digest ? `sha256-${btoa(digest)}` : "" }).catch(unreachable);
  if (!response.ok) throw new Error(`${url} gave HTTP status ${response.status}`);
  const { headers } = response;
  const length = (!headers.has("Content-Encoding") && Number(headers.get("Content-Length"))) || undefined;
  const type = headers.get("Content-Type") ?? "";
  const isPage = /^text\/html/i.test(type);
  const bytes = await readBody(response, size ?? length, (!isPage && size) || Infinity, report).catch(unreachable);
  if (isPage && /^\s*</.test(new TextDecoder().decode(bytes.subarray(0, 1000)))) throw webPageError(url);
  return { bytes, type, url: response.redirected ? new URL(response.url) : url };
}

const webPageError = (url) => new Error(`${url} gave a web page, not the file: check the address, or sign in to the network`);

async function hashOf(bytes) {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** The bytes, their media type, and the URL that they came from after any redirects. */
export async function download(url, expected, { signal, onProgress }) {
  const report = (loaded, total) => onProgress?.({ url: url.href, loaded, total });
  const files = url.protocol === "file:" && builtin("fs/promises");
  const file = files ? { bytes: await files.readFile(url, { signal }), url } : await fromServer(url, expected, signal, report);
  if (!file.bytes || (expected.sha256 && globalThis.crypto?.subtle && (await hashOf(file.bytes)) !== expected.sha256)) {
    throw new Error(`${url} is not the file that the list of builds names`);
  }
  report(file.bytes.length, file.bytes.length);
  return file;
}

/** A document, and the bases to try for its relative URLs. A redirect may end at a URL that is signed for one file. */
export async function downloadJson(address, cache, signal) {
  const { bytes, url } = await download(address, { cache }, { signal });
  const text = new TextDecoder().decode(bytes);
  if (/^\s*</.test(text)) throw webPageError(address);
  try {
    return { json: JSON.parse(text), bases: url === address ? [url] : [url, address] };
  } catch (cause) {
    throw new Error(`${address} is not JSON: ${cause.message}`, { cause });
  }
}

/** A file of a build, from the first of `bases` that has it. */
export async function downloadBeside(file, [base, ...others], watch) {
  try {
    return await download(new URL(file.path, base), file, watch);
  } catch (error) {
    if (!others.length || watch.signal.aborted) throw error;
    return downloadBeside(file, others, watch);
  }
}

/** The bytes of a model or of its weights, from wherever the caller has them. */
export async function bytesOf(source, what, watch) {
  if (typeof source === "string" || source instanceof URL) return (await download(toUrl(source), {}, watch)).bytes;
  if (ArrayBuffer.isView(source)) return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
  if (source instanceof Blob) return new Uint8Array(await source.arrayBuffer());
  if (/^\[object (Shared)?ArrayBuffer]$/.test(Object.prototype.toString.call(source))) return new Uint8Array(source);
  throw new TypeError(`${what} must be a URL, a Blob, an ArrayBuffer or a typed array`);
}
