import { createSession } from "./ort/index.mjs";

self.onmessage = (event) => {
  const answer = async () => {
    const { session, threads, build } = await createSession("model.onnx", event.data);
    const { y } = await session.run({ x: { type: "float32", data: Float32Array.of(1, -2), dims: [2] } });
    return { y: [...y.data], threads, variant: build.variant };
  };
  event.waitUntil(answer().catch((error) => ({ error: error.message })).then((result) => event.source.postMessage(result)));
};
