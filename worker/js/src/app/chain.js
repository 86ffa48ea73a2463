// An ordered set for what each job joins and leaves. A `Set` would rebuild its table all the time.

/**
 * @template T
 * @typedef {{ earlier: T | null, later: T | null }} Linked Both are null while it is in no chain.
 */

/** @template {Linked<T>} T */
export class Chain {
  /** @type {T | null} */
  oldest = null;
  /** @type {T | null} */
  #newest = null;

  /** @param {T} item */
  add(item) {
    item.earlier = this.#newest;
    if (this.#newest) this.#newest.later = item;
    else this.oldest = item;
    this.#newest = item;
  }

  /** @param {T} item It need not be there. */
  delete(item) {
    const { earlier, later } = item;
    if (earlier) earlier.later = later;
    else if (this.oldest === item) this.oldest = later;
    else return;
    if (later) later.earlier = earlier;
    else this.#newest = earlier;
    item.earlier = item.later = null;
  }

  *[Symbol.iterator]() {
    for (let item = this.oldest; item; item = item.later) yield item;
  }
}
