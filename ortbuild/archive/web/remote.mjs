// A module that runs in a worker, with the interface of one that runs here. binding.mjs has the other end.
import { OrtError, PolicyError, RELEASED, UNLOADED } from "./binding.mjs";

const ERRORS = { TypeError, RangeError, PolicyError, RuntimeError: WebAssembly.RuntimeError };

export async function startInWorker(worker, signal, ...startArguments) {
  const pending = new Map();
  let calls = 0;
  let failure;

  function end(error) {
    failure ??= error;
    worker.terminate();
    pending.forEach(({ reject }) => reject(failure));
    pending.clear();
  }

  function receive({ id, result, error }) {
    const { resolve, reject } = pending.get(id) ?? {};
    pending.delete(id);
    // In Node, an idle worker must not keep the process alive.
    if (!pending.size) worker.unref?.();
    if (!error) return resolve?.(result);
    const { name, message, code } = error;
    reject?.(name === "OrtError" ? new OrtError(message, code) : new (ERRORS[name] ?? Error)(message));
  }

  const call = (target, method, ...args) =>
    new Promise((resolve, reject) => {
      if (failure) throw failure;
      worker.postMessage({ id: ++calls, target, method, args });
      pending.set(calls, { resolve, reject });
      worker.ref?.();
    });

  const crashed = ({ message }) => end(new Error(`The worker failed: ${message}`));
  if (worker.on) worker.on("message", receive).on("error", crashed);
  else Object.assign(worker, { onmessage: ({ data }) => receive(data), onerror: crashed });

  const cancel = () => end(signal.reason);
  if (signal.aborted) cancel();
  signal.addEventListener("abort", cancel);
  try {
    const { target, threads } = await call(null, "start", ...startArguments);
    return {
      threads,
      open: async (...args) => remoteSession(await call(target, "open", ...args), call, () => failure),
      close: async () => end(new Error(UNLOADED)),
    };
  } catch (error) {
    end(error);
    throw error;
  } finally {
    signal.removeEventListener("abort", cancel);
  }
}

function remoteSession({ target, ...description }, call, hasEnded) {
  let isReleased = false;
  return {
    ...description,
    async run(feeds, wanted) {
      if (isReleased) throw new Error(RELEASED);
      // A tensor may be of any class, and only its plain fields can be sent.
      const plain = Object.entries(feeds).map(([name, { type, data, dims }]) => [name, { type, data, dims: dims && [...dims] }]);
      return call(target, "run", Object.fromEntries(plain), wanted && [...wanted]);
    },
    endProfiling() {
      if (!isReleased && !hasEnded()) call(target, "endProfiling");
    },
    async release() {
      if (isReleased || hasEnded()) return;
      isReleased = true;
      await call(target, "release");
    },
  };
}
