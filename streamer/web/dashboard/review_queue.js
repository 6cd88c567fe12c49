// The pairs that the review page has yet to show. An entry is a `pair` and whether it is a `sampled` random match.

import { getJson } from "./api.js";
import { getPairId, getPairKey } from "./identifiers.js";

const BATCH_SIZE = 20;
const MAX_REQUESTED_PAIRS = 500;

export class ReviewQueue {
  #entries = [];
  #seenPairKeys = new Set();

  /** Puts `entry` first. */
  pushEntry(entry) {
    this.#seenPairKeys.add(getPairKey(entry.pair));
    this.#entries.unshift(entry);
  }

  /** Removes and returns the first entry, or undefined if the server has no pair that was not yet queued. */
  async popEntry() {
    if (!this.#entries.length) await this.#fetchEntries();
    return this.#entries.shift();
  }

  async #fetchEntries() {
    // Skipped pairs stay in the server's queue, so the request must reach beyond them.
    const limit = Math.min(MAX_REQUESTED_PAIRS, this.#seenPairKeys.size + BATCH_SIZE);
    const { items } = await getJson("review", { limit });
    this.#entries = items
      .map(({ account, other, sampled }) => ({ pair: getPairId(account, other), sampled }))
      .filter(({ pair }) => !this.#seenPairKeys.has(getPairKey(pair)))
      .slice(0, BATCH_SIZE);
    for (const { pair } of this.#entries) this.#seenPairKeys.add(getPairKey(pair));
  }
}
