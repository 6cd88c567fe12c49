// The state of the review page: the pair on the screen, and the decisions that can be undone.

import { getJson } from "./api.js";
import { getAccountId, getOtherAccountId } from "./identifiers.js";
import { saveLabel, saveLabelAndWait } from "./label_controls.js";
import { ReviewQueue } from "./review_queue.js";

const ignoreNotFound = (error) => (error.status === 404 ? null : Promise.reject(error));
const fetchExplanation = (pair) => getJson("pair", pair).catch(ignoreNotFound);

/**
 * The state of one visit to the review page.
 * It stores the profiles of only the current pair and the last decision, and checks both in `refresh`, so that an
 * erased account is never shown again. It dispatches "change" whenever its public fields have changed.
 */
export class ReviewSession extends EventTarget {
  /** "loading", "ready", "empty", or "gone" if an account of the pair to show is unknown. */
  phase = "loading";
  /** In the phase "ready": the queue's `entry`, its `explanation`, and the descriptions of its `accounts`. */
  current = null;
  /** The `description` of the last action and, for a decision, its `pair` and `explanation`. */
  lastAction = null;
  /** For each decision, its `entry`, whether it `isLabelled`, and the `previousLabel`. */
  undoStack = [];
  #queue = new ReviewQueue();

  /** Shows the pair of `entry`, or the phase "gone". */
  async showEntry(entry) {
    const item = await loadItem(entry);
    this.#setCurrent(item ? "ready" : "gone", item);
  }

  /** Shows `pair` ahead of the queue. */
  async showRequestedPair(pair) {
    this.#queue.pushEntry({ pair, sampled: false });
    await this.showEntry(await this.#queue.popEntry());
  }

  /** Shows the first pair in the queue whose accounts still exist. */
  async showNextPair() {
    for (let entry; (entry = await this.#queue.popEntry());) {
      const item = await loadItem(entry);
      if (item) return this.#setCurrent("ready", item);
    }
    this.#setCurrent("empty");
  }

  /**
   * Labels the current pair, or skips it if `label` is null, and shows the next. Resolves to whether it did.
   * `confirmOverride(explanation)` resolves to whether the label may replace what the pair has by then.
   */
  async submitDecision(label, description, confirmOverride) {
    const { entry } = this.current;
    const explanation = await fetchExplanation(entry.pair);
    if (!explanation) {
      this.#setCurrent("gone");
      return false;
    }
    const previousLabel = explanation.label_record;
    if (label) {
      this.#setCurrent("ready", { ...this.current, explanation });
      if (!(await confirmOverride(explanation))) return false;
      await saveLabel(entry.pair, { ...label, sampled: entry.sampled || previousLabel?.sampled });
    }
    this.undoStack.push({ entry, isLabelled: label !== null, previousLabel });
    this.lastAction = { description, pair: entry.pair, explanation };
    this.#setCurrent("loading");
    await this.showNextPair();
    return true;
  }

  /** Restores the label that the pair of the last decision had, and shows that pair again. */
  async undoDecision() {
    if (!this.undoStack.length) return;
    const { entry, isLabelled, previousLabel } = this.undoStack.at(-1);
    if (isLabelled) await saveLabelAndWait(entry.pair, previousLabel).catch(ignoreNotFound);
    this.undoStack.pop();
    if (this.current) this.#queue.pushEntry(this.current.entry);
    this.lastAction = { description: "Undone" };
    this.#setCurrent("loading");
    await this.showEntry(entry);
  }

  /** Reloads the current pair, and drops the profiles of accounts that are gone. It may run during any other call. */
  async refresh() {
    const { current, lastAction } = this;
    if (lastAction?.pair && !(await fetchExplanation(lastAction.pair))) {
      delete lastAction.pair;
      delete lastAction.explanation;
      this.dispatchEvent(new Event("change"));
    }
    const item = current && (await loadItem(current.entry));
    if (current && current.entry === this.current?.entry) this.#setCurrent(item ? "ready" : "gone", item);
  }

  #setCurrent(phase, item = null) {
    this.phase = phase;
    this.current = item;
    this.dispatchEvent(new Event("change"));
  }
}

/** Loads the explanation and the accounts of a queue's entry. Resolves to null if an account is unknown. */
function loadItem(entry) {
  const requests = [
    getJson("pair", entry.pair),
    getJson("account", getAccountId(entry.pair)),
    getJson("account", getOtherAccountId(entry.pair)),
  ];
  return Promise.all(requests).then(([explanation, ...accounts]) => ({ entry, explanation, accounts }), ignoreNotFound);
}
