// Places in code, and which of them are the app's own.
import { realpathSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { clean } from "./text.js";

/** @import { Frame } from "../stalldog.js" */

const AGENT = fileURLToPath(new URL("..", import.meta.url));
const PACKAGE = /^.*\/node_modules\/(@[^/]+\/)?[^/]+\//;
const LINE_OF_A_STACK = /^\s+at (?:async )?(?:(.+?) \()?(.+?):(\d+):\d+\)?$/;

export class Frames {
  /** The app's folder, if it is itself an installed package, as n8n is. */
  #home;

  /** @param {string | undefined} entry The script that the process was started with. */
  constructor(entry) {
    try {
      this.#home = PACKAGE.exec(realpathSync(entry ?? ""))?.[0];
    } catch {
      // There is no such script.
    }
  }

  /**
   * @param {string} place A path or a URL.
   * @param {number} line
   * @param {string | null} [name]
   * @returns {Frame}
   */
  at(place, line, name) {
    // The address of a module that is made from text holds that text.
    const file = place.startsWith("data:") ? "data:" : asPath(place);
    const installedIn = PACKAGE.exec(file)?.[0];
    const own = file.startsWith("/") && !file.startsWith(AGENT) && (!installedIn || installedIn === this.#home);
    return { file: clean(file, 300), line, function: clean(name ?? "", 100), own };
  }

  /**
   * Without the agent's own.
   * @param {string} stack As an error has it.
   */
  parse(stack) {
    const found = stack.split("\n").map((line) => LINE_OF_A_STACK.exec(line));
    const frames = found.flatMap((match) => (match ? this.at(match[2], Number(match[3]), match[1]) : []));
    return frames.filter(({ file }) => !file.startsWith(AGENT));
  }
}

/** @param {string} place */
function asPath(place) {
  try {
    return place.startsWith("file:") ? fileURLToPath(place) : place;
  } catch {
    return place;
  }
}

/** @param {{ stack?: unknown }} error One that was made only to note where. */
export function stackOf(error) {
  try {
    return String(error.stack);
  } catch {
    return ""; // The app may format stacks itself.
  }
}
