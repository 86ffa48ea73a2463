// Makes outside text safe to show: no passwords, no control characters. The twin of the Python
// agent's text.py, held to the same table of cases.

// Greedy up to the last "@", since people paste passwords with "@", "/" and "#" unescaped.
// The lengths are bounded so that no text can make them slow.
const URL_PASSWORD = /(?!(?<=https?):\/\/[^\s:/@]*:\d{1,5}\/)(:\/\/[^\s:/@]*:)\S{0,2000}@/gu;
const BARE_PASSWORD = /(?<![^\s'"=])([\p{L}\p{N}_.+-]*:)(?!\/\/)[^\s@]\S{0,200}@(?=[\p{L}\p{N}_[])/gu;
// '"'"' is how a shell quotes a quote. With a part of that cut out, what follows would run.
const NAMED_SECRET = /((?:password|passwd|token|secret)=)('(?!"')[^']*'|[^\s&]+)/giu;
const UNPRINTABLE = /(?![ \n\t])[\p{C}\p{Z}]/gu;
const SPACES = /[\p{White_Space}\x1c-\x1f]+/gu;
const QUOTED = /(?<!\w)(['"`])((?:(?!\1(?!\w)).)*)(?:\1|$)/g;
const QUOTES_CODE = /^(TypeError|ReferenceError)|Cannot find (module|package)/;
const PATH_OF_URL = /(:\/\/[^\s/]+\/)\S+/g;
const DATA = /\{.*(?:\}|$)|\[(?![A-Z_]+\]).*(?:\]|$)|(?<==)\(.*?(?:\)|$)|(?<![\w.+-])[\w.+-]+@[\w-]+\.[\w.-]+|(?<=\w)\?\S+=\S*|\b\d{6,}\b/g;

/** @param {string} text */
export function redact(text) {
  return text
    .replace(URL_PASSWORD, "$1***@")
    .replace(BARE_PASSWORD, "$1***@")
    .replace(NAMED_SECRET, (_, name, secret) => {
      const endsAQuotedWord = (secret.replaceAll(`'"'"'`, "").split("'").length - 1) % 2;
      return `${name}***${endsAQuotedWord ? "'" : ""}`;
    });
}

/**
 * With its spaces and lines kept, and nothing else that a terminal would act on.
 * @param {string} text
 */
export const printable = (text) => text.replace(UNPRINTABLE, "\ufffd");

/**
 * One printable line with no password in it.
 * @param {unknown} text
 */
export function clean(text, limit = 200) {
  // A character may take two units of a string's length.
  const safe = redact(String(text).slice(0, 2 * limit + 4000));
  const line = [...printable(safe.replace(SPACES, " ")).trim()];
  return line.length <= limit ? line.join("") : `${line.slice(0, limit - 1).join("")}…`;
}

/**
 * A job's error without what looks like the job's data. The twin of `_without_data` in errors.py.
 * @param {string} text
 */
export function withoutData(text) {
  const line = redact(text.trim().split("\n")[0].slice(0, 1000));
  const quoted = (/** @type {string} */ all, /** @type {string} */ mark, /** @type {string} */ inside) =>
    inside.length < 3 ? all : `${mark}…${mark}`;
  return (QUOTES_CODE.test(line) ? line : line.replace(QUOTED, quoted)).replace(PATH_OF_URL, "$1…").replace(DATA, "…");
}

/** @param {unknown} error */
export function describe(error) {
  try {
    const { message, code } = Object(error);
    return clean(message || code || error, 300);
  } catch {
    return "an error that cannot be read"; // Its getters and its `toString` are the app's code.
  }
}
