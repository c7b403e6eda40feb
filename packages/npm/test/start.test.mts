// Tests of the installed packages. Run them with `.ci/packages`.

import assert from "node:assert/strict";
import { type ChildProcess, execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { type AddressInfo, connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { type TestContext, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { inspect } from "node:util";

import { EvenkeelError, start } from "evenkeel";
import OpenAI from "openai";

const COMMAND = "node_modules/.bin/evenkeel";

/** A provider that fails with each of `statuses` in turn, and then answers. It records the keys that it is sent. */
async function provider(t: TestContext, ...statuses: number[]): Promise<{ url: string; keys: unknown[] }> {
  const keys: unknown[] = [];
  const server = createServer((request, reply) => {
    keys.push(request.headers.authorization);
    const status = statuses.shift() ?? 200;
    const answer = { choices: [{ message: { role: "assistant", content: "Hello" }, finish_reason: "stop" }] };
    reply.writeHead(status, { "content-type": "application/json", connection: "close" });
    reply.end(JSON.stringify(status === 200 ? answer : { error: { message: "Refused" } }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  return { url: `http://127.0.0.1:${String((server.address() as AddressInfo).port)}/v1`, keys };
}

async function chat(url: string, apiKey: string | undefined): Promise<unknown> {
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey, maxRetries: 0 });
  const reply = await client.chat.completions.create({ model: "gpt-4o", messages: [{ role: "user", content: "Hi" }] });
  return reply.choices[0]?.message.content;
}

async function isListening(url: string): Promise<boolean> {
  const socket = connect(Number(new URL(url).port), "127.0.0.1");
  try {
    await once(socket, "connect");
    return true;
  } catch {
    return false;
  } finally {
    socket.destroy();
  }
}

/** Waits for something that is sure to happen, however loaded the machine is. */
async function until(condition: () => Promise<boolean>): Promise<void> {
  for (let tries = 0; !(await condition()); tries++) {
    assert.ok(tries < 6000, "waited a minute");
    await sleep(10);
  }
}

/** Runs a program in a process group of its own. `next` gives each line that it prints. */
function run(t: TestContext, program: string, words: string[]): { child: ChildProcess; next: () => Promise<string> } {
  const child = spawn(program, words, { detached: true, stdio: ["pipe", "pipe", "inherit"] });
  t.after(() => child.kill("SIGKILL"));
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  return { child, next: async () => String((await lines.next()).value) };
}

test("a failed call is rescued with the SDK's own key", async (t) => {
  const { url, keys } = await provider(t, 500);
  const gateway = await start({ upstream: url });
  assert.deepEqual([gateway.apiKey, await chat(gateway.url, "sk-own")], [undefined, "Hello"]);
  await until(async () => (await gateway.status()).total.rescued === 1);
  assert.deepEqual(keys, ["Bearer sk-own", "Bearer sk-own"]);
  await Promise.all([gateway.close(), gateway.close()]);
  assert.equal(await isListening(gateway.url), false);
  await gateway.close();
  await assert.rejects(gateway.status(), /has stopped/);
});

test("a stored key is guarded by a random one", async (t) => {
  const { url, keys } = await provider(t);
  const folder = mkdtempSync(join(tmpdir(), "evenkeel-"));
  t.after(() => {
    rmSync(folder, { recursive: true });
  });
  const file = join(folder, "evenkeel.toml");
  writeFileSync(file, `[deployments.a]\nbase_url = "${url}"\napi_key_env = "STORED"`);
  process.env.STORED = "sk-stored";
  let earlier: string | undefined = "sk-own";
  let address = "";
  for (const config of [file, pathToFileURL(file), { deployments: { a: { base_url: url, api_key_env: "STORED" } } }]) {
    await using gateway = await start({ config });
    assert.ok(gateway.apiKey && !inspect(gateway).includes(gateway.apiKey));
    assert.equal(await chat(gateway.url, gateway.apiKey), "Hello");
    await assert.rejects(chat(gateway.url, earlier), OpenAI.AuthenticationError);
    assert.equal((await gateway.status()).deployments[0]?.name, "a");
    [earlier, address] = [gateway.apiKey, gateway.url];
  }
  assert.equal(await isListening(address), false);
  assert.deepEqual(keys, Array(3).fill("Bearer sk-stored"));
});

test("a bad config rejects with the gateway's message", async () => {
  await assert.rejects(start({ config: { retry: { max_atempts: 3 } } }), /^EvenkeelError: config: .*max_atempts/);
  await assert.rejects(start({ config: "absent.toml" }), /cannot read absent\.toml/);
  await assert.rejects(start(), EvenkeelError);
});

test("a finished CommonJS script exits, and its gateway ends", async () => {
  const script = `require("evenkeel").start({ demo: true }).then(({ url }) => console.log(url))`;
  const url = execFileSync(process.execPath, ["--eval", script], { encoding: "utf8", timeout: 60_000 });
  await until(async () => !(await isListening(url)));
});

test("the gateway outlives its worker thread and a Ctrl-C, and ends when its process is killed", async (t) => {
  const { url } = await provider(t);
  const work = `require("evenkeel").start({ upstream: "${url}" })
    .then(({ url }) => require("node:worker_threads").parentPort.postMessage(url))`;
  const script = `
    process.on("SIGINT", () => console.log("interrupted")).stdin.resume();
    let url;
    new (require("node:worker_threads").Worker)(process.argv[1], { eval: true })
      .on("message", (message) => (url = message))
      .on("exit", () => console.log(url));`;
  const { child, next } = run(t, process.execPath, ["--eval", script, work]);
  const gateway = await next();
  process.kill(-Number(child.pid), "SIGINT");
  assert.equal(await next(), "interrupted");
  assert.equal(await chat(gateway, "sk-own"), "Hello");
  child.kill("SIGKILL");
  await until(async () => !(await isListening(gateway)));
});

test("the command is the binary's own process, with its arguments and exit codes", async (t) => {
  assert.equal(spawnSync(COMMAND, ["chek"]).status, 2);
  const { child, next } = run(t, COMMAND, ["run", "--demo", "--", "sh", "-c", 'echo "$PPID $0"; exec cat', "a  b"]);
  assert.equal(await next(), `${String(child.pid)} a  b`);
  child.kill("SIGTERM");
  assert.deepEqual(await once(child, "exit"), [143, null]);
});
