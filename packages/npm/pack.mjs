// Usage: node pack.mjs BINARY DIR. Writes the package `evenkeel`, and the one with this platform's binary, into DIR.

import { execFileSync } from "node:child_process";
import { chmodSync, cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";

const [binary, output] = process.argv.slice(2);
const version = /^version = "(.+)"/m.exec(readFileSync("../../Cargo.toml", "utf8"))?.[1];
if (!binary || !output || !version) throw new Error("run this through packages/build");

/** @type {(text: string) => Record<string, unknown>} */
const parse = JSON.parse;
const manifest = parse(readFileSync("package.json", "utf8"));
const platform = `${process.platform}-${process.arch}`;
// Outside a release, other platforms are left out, so that npm never asks a registry for their names.
const platforms = process.env.EVENKEEL_NPM_PLATFORMS?.trim().split(/\s+/) ?? [platform];

/**
 * @param {Record<string, unknown>} fields The package's package.json.
 * @param {string} command The file to pack as bin/evenkeel.
 * @param {(folder: string) => void} [addMore]
 * @returns {void}
 */
const pack = (fields, command, addMore) => {
  const folder = mkdtempSync(join(tmpdir(), "evenkeel-"));
  try {
    writeFileSync(join(folder, "package.json"), JSON.stringify({ ...fields, version }, null, 2));
    for (const file of ["../README.md", "../../LICENSE-APACHE", "../../LICENSE-MIT"]) {
      cpSync(file, join(folder, basename(file)));
    }
    cpSync(command, join(folder, "bin/evenkeel"), { dereference: true });
    chmodSync(join(folder, "bin/evenkeel"), 0o755);
    addMore?.(folder);
    execFileSync("npm", ["pack", "--loglevel=error", "--pack-destination", output], { cwd: folder });
  } finally {
    rmSync(folder, { recursive: true });
  }
};

pack(
  {
    name: `@evenkeel/${platform}`,
    description: `The binary of evenkeel for ${platform}`,
    license: manifest.license,
    os: [process.platform],
    cpu: [process.arch],
    // Yarn must unpack the binary to run it.
    preferUnplugged: true,
  },
  binary,
);
pack(
  {
    ...manifest,
    private: undefined,
    devDependencies: undefined,
    optionalDependencies: Object.fromEntries(platforms.map((name) => [`@evenkeel/${name}`, version])),
  },
  "bin/evenkeel",
  (folder) => {
    const tsc = ["--project", "tsconfig.build.json", "--outDir", join(folder, "dist")];
    execFileSync("node_modules/.bin/tsc", tsc, { stdio: "inherit" });
  },
);
