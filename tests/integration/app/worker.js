import { embed } from "./embed.js";

onmessage = ({ data }) => embed(data).then(postMessage, (error) => postMessage({ error: String(error) }));
