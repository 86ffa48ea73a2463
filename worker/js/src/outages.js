// Tells an outage from an error of our own, which no waiting will end and which excuses nobody. The
// twin of the Python agent's outages.py.
import { describe } from "./text.js";

/**
 * @typedef {"down" | "full" | "login" | "setting" | "own"} Cause `full`: the server has no room for a
 *   new connection. `login`: one side does not accept the other's password or certificate. `setting`:
 *   no connection could be tried.
 */

const FULL = /max number of clients|too many (clients|connections)|connection slots are reserved|no more connections allowed/;
const REFUSED_LOGIN = /^(WRONGPASS|NOAUTH|ERR (AUTH|invalid password))/;
const REFUSED_CERTIFICATE = /CERT|UNABLE_TO_VERIFY|UNKNOWN_CA|WRONG_VERSION_NUMBER/;
const CERTIFICATE_TEXT = /self.signed certificate|unable to (verify|get local issuer)|certificate has expired|certificate's altnames/;
const POSTGRES_LOGIN = /authentication failed|pg_hba\.conf|permission denied for|(role|database) ".*" does not exist|not permitted to log in|no such (database|user)/;
const UNFIT = /\b(OOM|READONLY|LOADING|BUSY|MISCONF|NOREPLICAS|MASTERDOWN|CLUSTERDOWN|TRYAGAIN|UNBLOCKED)\b/;

/** What Redis answered, as opposed to a failure to hear from it. ioredis has the same name. */
export class ReplyError extends Error {
  name = "ReplyError";
}

/**
 * @param {any} error
 * @returns {Cause}
 */
export function causeOfRedisError(error) {
  const text = describe(error);
  if (error?.name === "ConfigError") return "setting";
  if (FULL.test(text)) return "full";
  if (REFUSED_LOGIN.test(text) || REFUSED_CERTIFICATE.test(error?.code)) return "login";
  return ["ReplyError", "TypeError"].includes(error?.name) && !UNFIT.test(text) ? "own" : "down";
}

/**
 * The app has said that to throw is to be down, so only a server's plain refusal is anything else.
 * @param {any} error
 * @returns {Cause}
 */
export function causeOfFailedCheck(error) {
  const text = describe(error);
  if (FULL.test(text)) return "full";
  return POSTGRES_LOGIN.test(text) || CERTIFICATE_TEXT.test(text) ? "login" : "down";
}
