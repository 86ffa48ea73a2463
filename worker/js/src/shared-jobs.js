// The jobs in hand, in memory that the app's thread writes and the monitor's reads when it likes.
// A message for each job would wake the other thread, which costs more than a short job does. One
// that waited for a quiet moment would never be sent by a job that blocks the event loop.
//
// A slot is a stamp, some numbers and a text. The stamp is 0 while the slot is free. The text of a
// running job is its id and its name, since JSON would cost as much as all the rest that we do for it.

/** @import { Note } from "./messages.js" */

const [STAMP, LENGTH, ID_LENGTH] = [0, 1, 2];
const [JOB, CONSUMER, TIMEOUT_S] = [0, 1, 2];
/** In place of an id's length. */
const IS_JSON = -1;
const HEAD_BYTES = 40;
const SMALLEST_BYTES = 1024;

/** @param {SharedArrayBuffer} memory */
const asSlot = (memory) => ({
  head: new Int32Array(memory, 0, 3),
  numbers: new Float64Array(memory, 16, 3),
  letters: new Uint16Array(memory, HEAD_BYTES),
  body: Buffer.from(memory, HEAD_BYTES),
});
/** @typedef {ReturnType<typeof asSlot>} Slot */

export class SharedJobsWriter {
  /** @type {Slot[]} */
  #free = [];
  #stamp = 0;
  #share;

  /** @param {(memory: SharedArrayBuffer) => void} share Gives a new slot to the reader. */
  constructor(share) {
    this.#share = share;
  }

  /**
   * @param {Note} note
   * @returns {Slot} For `remove`.
   */
  put(note) {
    const text = JSON.stringify(note);
    const slot = this.#slotFor(text.length);
    slot.body.write(text, "utf16le");
    slot.head[ID_LENGTH] = IS_JSON;
    return this.#show(slot);
  }

  /**
   * The same for a `Running`.
   * @param {number} job
   * @param {number} consumer
   * @param {string} id
   * @param {string} name
   * @param {number} timeoutS NaN for none.
   */
  putRunning(job, consumer, id, name, timeoutS) {
    const slot = this.#slotFor(id.length + name.length);
    const { head, numbers, letters } = slot;
    for (let at = 0; at < id.length; at++) letters[at] = id.charCodeAt(at);
    for (let at = 0; at < name.length; at++) letters[id.length + at] = name.charCodeAt(at);
    head[ID_LENGTH] = id.length;
    numbers[JOB] = job;
    numbers[CONSUMER] = consumer;
    numbers[TIMEOUT_S] = timeoutS;
    return this.#show(slot);
  }

  /** @param {number} length */
  #slotFor(length) {
    let slot = this.#free.pop();
    if (!slot || slot.letters.length < length) {
      const memory = new SharedArrayBuffer(Math.max(SMALLEST_BYTES, HEAD_BYTES + 4 * length));
      this.#share(memory);
      slot = asSlot(memory);
    }
    slot.head[LENGTH] = length;
    return slot;
  }

  /** @param {Slot} slot */
  #show(slot) {
    this.#stamp = (this.#stamp % 2 ** 30) + 1;
    Atomics.store(slot.head, STAMP, this.#stamp);
    return slot;
  }

  /** @param {Slot} slot */
  remove(slot) {
    Atomics.exchange(slot.head, STAMP, 0); // This reads, so the next note is not written before it.
    this.#free.push(slot);
  }
}

export class SharedJobsReader {
  /** @type {(Slot & { stamp?: number, note?: Note })[]} */
  #slots = [];

  /** @param {SharedArrayBuffer} memory */
  add(memory) {
    this.#slots.push(asSlot(memory));
  }

  /** What is there now. A note is the same object for as long as it stays. */
  read() {
    return this.#slots.flatMap((slot) => {
      const stamp = Atomics.load(slot.head, STAMP);
      if (stamp === 0) return [];
      if (stamp !== slot.stamp) {
        const [[, length, idLength], [job, consumer, timeoutS]] = [slot.head, slot.numbers];
        const text = slot.body.toString("utf16le", 0, 2 * length);
        // Has it ended as we read it? This writes, so that no processor moves the reading past it.
        if (stamp !== Atomics.compareExchange(slot.head, STAMP, stamp, stamp)) return [];
        const running = { job, consumer, id: text.slice(0, idLength), name: text.slice(idLength) };
        const note = idLength === IS_JSON ? JSON.parse(text) : Number.isNaN(timeoutS) ? running : { ...running, timeoutS };
        Object.assign(slot, { stamp, note });
      }
      return slot.note ?? [];
    });
  }
}
