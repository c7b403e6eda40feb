// The gateway's process.

import { spawn } from "node:child_process";
import { Socket } from "node:net";
import { text } from "node:stream/consumers";
import { isMainThread } from "node:worker_threads";

import { findBinary } from "./binary.js";
import { EvenkeelError } from "./error.js";

const LONGEST_STOP_MS = 10_000;

type Reply = { url: string; api_key: string | null } | { error: string };

export interface Child {
  url: string;
  apiKey: string | undefined;
  isRunning: () => boolean;
  stop: () => Promise<void>;
}

export async function spawnGateway(request: object): Promise<Child> {
  const line = JSON.stringify({ ...request, parent: process.pid, outlives_input: !isMainThread });
  // In a session of its own, where a Ctrl-C for this process does not reach it.
  const child = spawn(findBinary(), ["--from-package"], { detached: true, stdio: ["pipe", "pipe", "inherit"] });
  const ended = new Promise<string>((resolve) => {
    child.on("error", (error) => {
      resolve(`cannot run evenkeel's binary: ${error.message}`);
    });
    child.on("exit", (code, signal) => {
      resolve(`the gateway ended with ${signal ?? `the code ${String(code)}`} before it was ready`);
    });
  });
  // With no file descriptors left, Node makes no pipes.
  if (child.pid === undefined) throw new EvenkeelError(await ended);
  // A write fails only if the gateway has ended, which `ended` reports.
  child.stdin.on("error", () => undefined).write(`${line}\n`);

  // The gateway closes this pipe after its reply.
  const output = await text(child.stdout);
  const reply = output ? (JSON.parse(output) as Reply) : { error: await ended };
  if ("error" in reply) {
    await ended;
    throw new EvenkeelError(reply.error);
  }
  // So that a script that has finished can exit.
  child.unref();
  if (child.stdin instanceof Socket) child.stdin.unref();

  return {
    url: reply.url,
    apiKey: reply.api_key ?? undefined,
    isRunning: () => child.exitCode === null && child.signalCode === null,
    async stop(): Promise<void> {
      child.ref();
      if (child.stdin.writable) child.stdin.end("\n");
      const timer = setTimeout(() => child.kill("SIGKILL"), LONGEST_STOP_MS);
      await ended;
      clearTimeout(timer);
    },
  };
}
