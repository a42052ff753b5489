// webpack with its defaults for production, and only the entry named.
const webpack = require(process.argv[2]);

webpack({ mode: "production", entry: "./main.js" }, (error, result) => {
  console.log(error ?? result.toString("errors-warnings"));
  process.exitCode = error || result.hasErrors() ? 1 : 0;
});
