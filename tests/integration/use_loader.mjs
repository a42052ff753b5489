const { createSession } = await import(process.argv[2]);
const { session, provider, threads, unload } = await createSession("a b.onnx", { threads: 3, worker: process.argv[3] === "worker" });
const x = { type: "float32", data: Float32Array.of(1, -2), dims: [2] };
const s = { type: "string", data: ["", "naïve", "🙂"], dims: [3] };
const { y, t } = await session.run({ x, s });

const errors = [];
for (const attempt of [
  () => session.run({ s, x: { ...x, data: [1, 2] } }),
  () => session.run({ s, x: { ...x, dims: [3] } }),
  () => session.run({ s, x: { ...x, type: "float" } }),
  () => session.release().then(() => session.run({ x, s })),
  () => createSession("a b.onnx", { threads: 0 }),
  () => createSession(7),
]) {
  await attempt().catch((error) => errors.push(error.message));
}
const workers = () => process.report.getReport().workers.length;
const running = workers();
await unload();
await new Promise((resolve) => setTimeout(resolve, 500));
console.log(JSON.stringify({ chosen: [provider, threads], workers: [running, workers()], y: [...y.data], t: t.data, errors }));
