// Just enough of a Redis client to run our scripts, one at a time. The app's own is of no use here:
// it lives on the other thread, and BullMQ 6 leaves open which library it is.
import { createHash } from "node:crypto";
import { existsSync, readFileSync, readdirSync } from "node:fs";
import net from "node:net";
import { within } from "../clock.js";
import { ReplyError, causeOfRedisError } from "../outages.js";
import { ConfigError } from "../values.js";
import { findMaster } from "./sentinel.js";

/** @import { Server } from "../messages.js" */

const TIMEOUT_S = 2;
const IN_A_BATCH = ["read_orders", "wait_lists"];
/** ioredis goes on after these, so an app may well have such a password. */
const NEEDS_NO_PASSWORD = /no password is set|without any password configured/;

/** @type {ReturnType<typeof loadScripts> | undefined} */
let scripts;

export class Redis {
  /** The server has closed the connection, or it has broken. */
  onClose = () => {};
  #server;
  #scripts;
  /** @type {net.Socket | null} */
  #socket = null;
  /** @type {(reply: unknown) => void} */
  #onReply = () => {};
  /** @type {Promise<unknown>} */
  #previous = Promise.resolve();

  /** @param {Server} server */
  constructor(server) {
    this.#server = server;
    this.#scripts = scripts ??= loadScripts();
  }

  /**
   * Run `lua/NAME.lua`, after the scripts asked for before it.
   * @param {string} name
   * @param {string[]} keys
   * @param {(string | number)[]} values
   * @returns {Promise<any>}
   */
  run(name, keys, ...values) {
    const { source, digest } = this.#scripts[`${name}.lua`];
    return this.#inTurn(() =>
      this.#call("EVALSHA", digest, keys.length, ...keys, ...values).catch((error) => {
        if (!error.message.startsWith("NOSCRIPT")) throw error;
        return this.#call("EVAL", source, keys.length, ...keys, ...values);
      }),
    );
  }

  /**
   * @param {string[]} words
   * @returns {Promise<any>}
   */
  command(...words) {
    return this.#inTurn(() => this.#call(...words));
  }

  hangUp() {
    this.#socket?.destroy();
    this.#socket = null;
  }

  /** @param {() => Promise<unknown>} work */
  #inTurn(work) {
    const result = this.#previous.then(async () => {
      let connected = false;
      try {
        if (!this.#socket) await this.#connect();
        connected = true;
        return await work();
      } catch (error) {
        // A late reply must not pass for the next one.
        if (!connected || causeOfRedisError(error) !== "own") this.hangUp();
        throw error;
      }
    });
    this.#previous = result.catch(() => {});
    return result;
  }

  async #connect() {
    const { sentinel, tls, username, password, database } = this.#server;
    const address = sentinel ? await findMaster(sentinel, (it) => new Redis(it)) : this.#server.address;
    const socket = tls ? (await import("./tls.js")).connectSecurely(address, tls) : net.connect(/** @type {net.NetConnectOpts} */ (address));
    let received = Buffer.alloc(0);
    /** @param {unknown} reply */
    const deliver = (reply) => socket === this.#socket && this.#onReply(reply);
    this.#socket = socket;
    socket.on("error", deliver);
    socket.on("close", () => {
      deliver(new Error("the connection was closed"));
      if (socket !== this.#socket) return;
      this.#socket = null;
      this.onClose();
    });
    socket.on("data", (chunk) => {
      received = Buffer.concat([received, chunk]);
      const whole = parseReply(received, 0);
      if (!whole) return;
      received = Buffer.alloc(0);
      deliver(whole.value);
    });
    if (password) {
      await this.#call("AUTH", ...(username ? [username] : []), password).catch((error) => {
        if (!NEEDS_NO_PASSWORD.test(error.message)) throw error;
      });
    }
    if (database) await this.#call("SELECT", database);
  }

  /** @param {(string | number)[]} words */
  async #call(...words) {
    const parts = words.map((word) => `$${Buffer.byteLength(String(word))}\r\n${word}\r\n`);
    this.#socket?.write(`*${words.length}\r\n${parts.join("")}`);
    const reply = await within(TIMEOUT_S, new Promise((resolve) => (this.#onReply = resolve)));
    if (reply instanceof Error) throw reply;
    return reply;
  }
}

/**
 * One RESP 2 value, and where it ends. Null while it is not all there.
 * @param {Buffer} bytes
 * @param {number} start
 * @returns {{ value: unknown, end: number } | null}
 */
export function parseReply(bytes, start) {
  const lineEnd = bytes.indexOf("\r\n", start);
  if (lineEnd < 0) return null;
  const [kind, line] = [String.fromCharCode(bytes[start]), bytes.toString("utf8", start + 1, lineEnd)];
  const number = Number(line);
  let end = lineEnd + 2;
  if (kind === "+") return { value: line, end };
  if (kind === ":") return { value: number, end };
  if (kind === "-") return { value: new ReplyError(line), end };
  if (kind !== "$" && kind !== "*") return { value: new ReplyError("that server is not Redis"), end };
  if (number < 0) return { value: null, end };
  if (kind === "$") {
    if (bytes.length < end + number + 2) return null;
    return { value: bytes.toString("utf8", end, end + number), end: end + number + 2 };
  }
  const value = [];
  while (value.length < number) {
    const item = parseReply(bytes, end);
    if (!item) return null;
    value.push(item.value);
    end = item.end;
  }
  return { value, end };
}

/** In a clone, the Python worker's own files. In a packed copy, what pack-lua.js put there. */
function loadScripts() {
  const folder = ["../../../agent/stalldog_agent/lua/", "../../lua/"]
    .map((path) => new URL(path, import.meta.url))
    .find(existsSync);
  if (!folder) throw new ConfigError("this copy has no Lua scripts; install what `npm pack` makes");
  const read = (/** @type {string} */ name) => readFileSync(new URL(name, folder), "utf8");
  const names = readdirSync(folder).filter((name) => name.endsWith(".lua"));
  const functions = IN_A_BATCH.map((name) => `${name} = function(KEYS, ARGV)\n${read(`${name}.lua`)}end,\n`);
  const batched = `local scripts = {\n${functions.join("")}}\n`;
  return Object.fromEntries(
    names.map((name) => {
      const source = read("common.lua") + (name === "batch.lua" ? batched : "") + read(name);
      return [name, { source, digest: createHash("sha1").update(source).digest("hex") }];
    }),
  );
}
