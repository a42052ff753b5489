// The loader with its builds, named so that a bundler takes their files along. ortbuild wrote this file.
import { beside } from "./scripts.mjs";

export * from "./loader.mjs";

// Before version 8, Vite's development server moves a package's scripts, and leaves its other files behind.
const at = (url) => url.href.replace("/node_modules/.vite/deps/", "/node_modules/@package@/");

beside.worker = new URL(at(beside.worker));
beside.builds = @builds@;
beside.webgpu = @webgpu@;
beside.embedded = @embedded@;
