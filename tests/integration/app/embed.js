import { createSession } from "@acme/ort";

/** MiniLM's embedding of the first token of "hello world". */
export async function embed(model, options) {
  const { session, threads } = await createSession(model, { threads: 2, ...options });
  const tokens = (...values) => ({ type: "int64", data: BigInt64Array.from(values, BigInt), dims: [1, 4] });
  const feeds = { input_ids: tokens(101, 7592, 2088, 102), attention_mask: tokens(1, 1, 1, 1), token_type_ids: tokens(0, 0, 0, 0) };
  const { last_hidden_state } = await session.run(feeds);
  return { threads, values: [...last_hidden_state.data.slice(0, 384)] };
}
