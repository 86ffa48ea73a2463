import { writeLine } from "./stderr.js";
import { printable, redact } from "./text.js";

/**
 * Our lines quote jobs, queues and replicas, so they are made harmless.
 * @param {string} text
 * @param {string[]} details Each gets an indented line of its own.
 */
export function log(text, details = []) {
  const lines = [text, ...details].map((line) => printable(redact(line).replaceAll("\n", " ")));
  writeLine(`${new Date().toISOString()} stalldog: ${lines.join("\n    ")}\n`);
}
