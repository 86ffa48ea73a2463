// The jobs in hand, in memory that the app's thread writes and the monitor's reads when it likes.
// A message for each job would wake the other thread, which costs more than a short job does. One
// that waited for a quiet moment would never be sent by a job that blocks the event loop.
//
// A slot is a stamp, a length and some JSON. The stamp is 0 while the slot is free.

/** @import { Note } from "./messages.js" */

const [STAMP, LENGTH] = [0, 1];
const HEAD_BYTES = 8;
const SMALLEST_BYTES = 512;

/** @param {SharedArrayBuffer} memory */
const asSlot = (memory) => ({
  head: new Int32Array(memory, 0, 2),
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
    const mostBytes = 3 * text.length;
    let slot = this.#free.pop();
    if (!slot || slot.body.length < mostBytes) {
      const memory = new SharedArrayBuffer(Math.max(SMALLEST_BYTES, HEAD_BYTES + 2 * mostBytes));
      this.#share(memory);
      slot = asSlot(memory);
    }
    slot.head[LENGTH] = slot.body.write(text);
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
        const text = slot.body.toString("utf8", 0, slot.head[LENGTH]);
        // Has it ended as we read it? This writes, so that no processor moves the reading past it.
        if (stamp !== Atomics.compareExchange(slot.head, STAMP, stamp, stamp)) return [];
        Object.assign(slot, { stamp, note: JSON.parse(text) });
      }
      return slot.note ?? [];
    });
  }
}
