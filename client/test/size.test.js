import assert from "node:assert/strict";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";

test("the core's own code is under 10 KB gzipped, and needs no kit", async (context) => {
  const options = { bundle: true, packages: "external", format: "esm", minify: true, write: false, metafile: true };
  const { outputFiles, metafile } = await build({ entryPoints: ["dist/index.js"], ...options });
  const { length } = gzipSync(outputFiles[0].contents);
  context.diagnostic(`${length} bytes`);
  assert.ok(length < 10_000);
  const imported = Object.values(metafile.outputs).flatMap(({ imports }) => imports.map(({ path }) => path));
  assert.deepEqual(new Set(imported), new Set(["@ag-ui/client", "rxjs"]));
});
