// Work that several callers wait for, and whose result is kept: a list of builds, or a module that has started.
import { unlessAborted } from "./download.mjs";

const tasks = new Map();

export const isKept = (key) => Boolean(tasks.get(key)?.done);

/**
 * The result of `begin`, which runs once for a key. Every caller gets its progress, and it is cancelled when the last
 * of them cancels. One that failed is tried again on the next call, and so is one that has called `forget`.
 */
export async function shared(key, watch, begin) {
  watch.signal.throwIfAborted();
  if (!tasks.has(key)) {
    const task = { callers: new Set(), stop: new AbortController() };
    const onProgress = (progress) => task.callers.forEach((caller) => caller.onProgress?.(progress));
    task.forget = () => tasks.get(key) === task && tasks.delete(key);
    task.result = begin({ signal: task.stop.signal, onProgress }, task.forget);
    const end = (error) => {
      task.forget();
      task.stop.abort(error);
    };
    task.result.then(() => (task.done = true), end);
    tasks.set(key, task);
  }
  const task = tasks.get(key);
  task.callers.add(watch);
  try {
    return await unlessAborted(task.result, watch.signal);
  } finally {
    task.callers.delete(watch);
    if (!task.done && !task.callers.size) {
      task.forget();
      task.stop.abort();
    }
  }
}
