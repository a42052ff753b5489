// Answers the cases on standard input with the JavaScript resolver.
import { readFileSync } from "node:fs";

const { resolve, verify } = await import(process.argv[2]);
const answers = [];
for (const { manifest, query, keys, now } of JSON.parse(readFileSync(0, "utf8"))) {
  try {
    if (keys) await verify(manifest, keys);
    const { artifacts, rejected, addOns } = resolve(manifest, query, new Date(now));
    answers.push([artifacts.map(({ id }) => id), rejected.map(({ entry, code }) => [entry.id, code]), addOns.map(({ id }) => id)]);
  } catch (error) {
    answers.push(error.code ?? String(error));
  }
}
console.log(JSON.stringify(answers));
