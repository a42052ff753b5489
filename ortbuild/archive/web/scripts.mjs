// How a downloaded script gets to run, under whatever the page's policy allows.
import { PolicyError, WORKER_NAME } from "./binding.mjs";
import { builtin, download } from "./download.mjs";

/**
 * The files beside the loader. An export's index.mjs puts in the places that a bundler gave them: `builds` as a list,
 * `webgpu` if it has onnxruntime-web's script, and `embedded`, which has glue by build id for a service worker.
 */
export const beside = {
  builds: new URL("./builds.json", import.meta.url),
  worker: new URL("./binding.mjs", import.meta.url),
  embedded: {},
};

export const inServiceWorker = () => typeof ServiceWorkerGlobalScope === "function";

export const blobUrl = (text) => URL.createObjectURL(new Blob([text], { type: "text/javascript" }));

/**
 * A URL that gives the downloaded script, and `dispose`. With `exact` it can give no other bytes, as a server could
 * answer a second request differently. Otherwise it is the script's own where that works, as policies often forbid blobs.
 */
export async function scriptUrl({ bytes, url, type = "text/javascript" }, exact) {
  const files = !globalThis.location && builtin("fs/promises");
  // A worker's script must come from the page's own origin, and with the media type of JavaScript.
  const isUsable = files ? url.protocol === "file:" : url.origin === location.origin && /(java|ecma)script/i.test(type);
  if (isUsable && !exact) return { href: url.href, dispose() {} };
  if (!files) {
    const href = blobUrl(bytes);
    return { href, dispose: () => URL.revokeObjectURL(href) };
  }
  // Only this user can write to that folder. The glue needs a file's URL to find Node's modules.
  const folder = await files.mkdtemp(builtin("path").join(builtin("os").tmpdir(), "ortbuild-"));
  const file = builtin("url").pathToFileURL(`${folder}/glue.mjs`);
  await files.writeFile(file, bytes);
  return { href: file.href, dispose: () => files.rm(folder, { recursive: true, force: true }) };
}

/** The glue as a function, for a service worker, which cannot import. exports/web.py embeds one in the same way. */
export function asFunction(bytes) {
  const body = new TextDecoder().decode(bytes).replaceAll("import.meta", "ortMeta").replace(/\bexport default\b/, "const ortFactory =");
  try {
    return new Function("ortMeta", `"use strict"; return (async () => {${body}\n; return ortFactory })()`);
  } catch (cause) {
    if (!(cause instanceof EvalError)) throw cause;
    throw new Error("a service worker cannot import, so the content security policy needs 'unsafe-eval' in script-src", { cause });
  }
}

/** A worker, once its script has sent a first message. */
function spawn(href) {
  return new Promise((resolve, reject) => {
    const refuse = (cause) => {
      const source = href.startsWith("blob:") ? "blob:" : "'self'";
      const needs = `the content security policy needs ${source} in worker-src, and Trusted Types a default policy`;
      reject(new PolicyError(`a worker cannot start: ${needs}`, { cause }));
    };
    try {
      const worker = new Worker(href, { type: "module", name: WORKER_NAME });
      worker.onmessage = () => resolve(worker);
      worker.onerror = (event) => {
        event.preventDefault();
        refuse(event.message);
      };
    } catch (cause) {
      refuse(cause);
    }
  });
}

/** A worker that runs binding.mjs. */
export async function startWorker(signal) {
  if (!globalThis.location) return new (builtin("worker_threads").Worker)(beside.worker, { workerData: WORKER_NAME, execArgv: [] });
  if (typeof Worker !== "function") throw new PolicyError("a worker cannot start here: leave out the option worker");
  const script = await scriptUrl(await download(beside.worker, {}, { signal }));
  return spawn(script.href).finally(script.dispose);
}

/** Why the glue at this URL cannot start its threads, if it cannot. It would wait for them for ever. */
export async function whyNoThreads(glue, signal) {
  if (!globalThis.location) return;
  const trial = glue.startsWith("blob:") && blobUrl("postMessage(0)");
  try {
    (await (trial ? spawn(trial) : startWorker(signal))).terminate();
  } catch (error) {
    return error.message;
  } finally {
    if (trial) URL.revokeObjectURL(trial);
  }
}
