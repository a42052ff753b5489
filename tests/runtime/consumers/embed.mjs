import { env, pipeline } from "@huggingface/transformers";

env.localModelPath = ".";
env.allowRemoteModels = false;
const embed = await pipeline("feature-extraction", "minilm", { dtype: "fp32" });
const { data } = await embed("A small runtime gives the same answers.", { pooling: "mean", normalize: true });
console.log(JSON.stringify([...data]));
