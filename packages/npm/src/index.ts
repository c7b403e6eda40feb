// Starts an evenkeel gateway as a child of this process.

/// <reference lib="esnext.disposable" preserve="true" />

import { type IncomingMessage, get } from "node:http";
import { json } from "node:stream/consumers";
import { fileURLToPath } from "node:url";

import { type Child, spawnGateway } from "./child.js";
import { EvenkeelError } from "./error.js";

export { EvenkeelError };

const STATUS_TIMEOUT_MS = 10_000;

/** Give exactly one of these. */
export interface StartOptions {
  /** One provider's base URL. The SDK sends its own key, as usual. */
  upstream?: string | undefined;
  /** The path or file URL of a config file, or an object with the same keys. */
  config?: string | object | undefined;
  /** Uses a simulated provider that fails on purpose, and needs no key. */
  demo?: boolean | undefined;
}

/** What the status page shows. The most used keys have types here, and the manual lists the rest. */
export interface Status {
  total: { requests: number; rescued: number; [key: string]: unknown };
  deployments: { name: string; state: string; in_flight: number; [key: string]: unknown }[];
  [key: string]: unknown;
}

/** A running gateway. It runs until it is closed or this process ends, and does not keep the process alive. */
export interface Gateway extends AsyncDisposable {
  /** Its base URL, such as `http://127.0.0.1:41234`. OpenAI's SDK needs `/v1` after it. */
  readonly url: string;
  /** The key to give to the SDK, or `undefined` if the SDK should send its own. */
  readonly apiKey: string | undefined;
  /** Totals, each deployment's health and recent failures. */
  readonly status: () => Promise<Status>;
  /** Stops the gateway, and resolves when it has. Calls in progress have two seconds to finish. */
  readonly close: () => Promise<void>;
}

/**
 * Starts a gateway on a free loopback port, and resolves when it is ready.
 *
 * @throws {@link EvenkeelError} with the gateway's own message, if the config is wrong.
 */
export async function start({ upstream, config, demo }: StartOptions = {}): Promise<Gateway> {
  const child = await spawnGateway({ upstream, demo, config: config instanceof URL ? fileURLToPath(config) : config });
  return {
    url: child.url,
    // A getter, so that logging the gateway does not print the key.
    get apiKey(): string | undefined {
      return child.apiKey;
    },
    status: () => readStatus(child),
    close: child.stop,
    [Symbol.asyncDispose]: child.stop,
  };
}

async function readStatus({ url, apiKey, isRunning }: Child): Promise<Status> {
  // Another program may have its port by now.
  if (!isRunning()) throw new EvenkeelError(`the gateway at ${url} has stopped`);
  const headers = apiKey ? { "x-evenkeel-key": apiKey } : {};
  // With no shared agent, no proxy is used and no connection is left open.
  const options = { headers, agent: false, signal: AbortSignal.timeout(STATUS_TIMEOUT_MS) };
  let reply: IncomingMessage, body: unknown;
  try {
    reply = await new Promise((resolve, reject) => get(`${url}/_evenkeel/status`, options, resolve).on("error", reject));
    body = await json(reply);
  } catch (cause) {
    throw new EvenkeelError(`the gateway at ${url} does not answer`, { cause });
  }
  if (reply.statusCode !== 200) throw new EvenkeelError((body as { error: { message: string } }).error.message);
  return body as Status;
}
