// The review page: one pair at a time, with a keyboard shortcut for each label.

import {
  renderBadge,
  renderButton,
  renderChips,
  renderEmptyState,
  renderMessage,
  renderPlaceholder,
  renderProfile,
} from "./components.js";
import { confirmAction } from "./dialog.js";
import { h, updateChildren } from "./dom.js";
import { renderEvidencePanels } from "./evidence.js";
import { formatCount, formatPercent, sum } from "./format.js";
import { getDisplayName, getOtherAccountId, getPairId } from "./identifiers.js";
import { renderConflict, renderExistingLabels, renderLabelDetails } from "./label_controls.js";
import { ReviewSession } from "./review_session.js";
import { canLabel } from "./session.js";

const MAX_SHOWN_WORDS = 16;
const MAX_TEXT_LENGTH = 2048;

export async function renderReviewPage(query, { signal, keepCurrent }) {
  const session = new ReviewSession();
  const content = h(".stack");
  const progress = h("span.muted");
  const statusLine = h("p.muted.small.truncate", { role: "status" });
  const authorInput = renderTextInput("Your name");
  const reasonInput = renderTextInput("Reason (optional)");
  let currentPairController = new AbortController(); // It aborts when the pair on the screen is gone.
  let isBusy = false;
  let pendingUndoCount = 0;

  /** Runs `action` unless another is running, so that a key never labels a pair that is not on the screen. */
  const runExclusively = async (action) => {
    if (isBusy) return;
    isBusy = true;
    try {
      await action();
      for (; pendingUndoCount > 0; pendingUndoCount--) await session.undoDecision();
    } catch (error) {
      updateChildren(statusLine, h("span.bad", renderMessage(error.message)));
    }
    pendingUndoCount = 0;
    isBusy = false;
  };
  /** An undo needs no pair on the screen, so it waits for the running action. */
  const requestUndo = () => {
    pendingUndoCount++;
    runExclusively(() => {});
  };
  const confirmOverride = async (explanation, same) => {
    const options = describeOverride(explanation, same);
    if (!options) return true;
    currentPairController = new AbortController();
    return (
      !pendingUndoCount &&
      confirmAction({ ...options, signal: AbortSignal.any([signal, currentPairController.signal]) })
    );
  };
  const submitDecision = (same, description) =>
    runExclusively(async () => {
      if (!session.current || (same !== null && !canLabel())) return;
      const label = same === null ? null : { same, author: authorInput.value.trim(), reason: reasonInput.value.trim() };
      const isSubmitted = await session.submitDecision(label, description, (latest) => confirmOverride(latest, same));
      if (isSubmitted) reasonInput.value = "";
      else pendingUndoCount = 0; // The undo was meant for this decision, and not for the one before it.
    });

  const sameButton = renderActionButton("s", "Same", "good", () => submitDecision(true, "Same owner"));
  const differentButton = renderActionButton("d", "Different", "bad", () => submitDecision(false, "Different owners"));
  const skipButton = renderActionButton("k", "Skip", "", () => submitDecision(null, "Skipped"));
  const undoButton = renderActionButton("u", "Undo", "", requestUndo);
  const buttons = [sameButton, differentButton, skipButton, undoButton];
  const showNextPair = () => runExclusively(() => session.showNextPair());

  const updatePage = () => {
    const { phase, current, undoStack, lastAction } = session;
    if (phase === "gone") currentPairController.abort();
    sameButton.ariaDisabled = !current || !canLabel();
    differentButton.ariaDisabled = sameButton.ariaDisabled;
    skipButton.ariaDisabled = !current;
    undoButton.ariaDisabled = !undoStack.length;
    const labelledCount = undoStack.filter(({ isLabelled }) => isLabelled).length;
    updateChildren(
      progress,
      current && describeProbability(current.explanation),
      `${formatCount(labelledCount, "pair")} labelled`,
    );
    updateChildren(statusLine, renderLastAction(lastAction));
    updateChildren(content, current ? renderReviewItem(current) : renderNotice(phase, showNextPair));
  };
  const handleKeydown = (event) => {
    if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, dialog")) return;
    buttons.find((button) => button.ariaKeyShortcuts === event.key.toLowerCase())?.click();
  };

  session.addEventListener("change", updatePage);
  await (query.network
    ? session.showRequestedPair(getPairId(query, getOtherAccountId(query)))
    : session.showNextPair());
  addEventListener("keydown", handleKeydown, { signal });
  keepCurrent(async () => {
    await session.refresh();
    if (session.phase === "empty" || session.phase === "loading") await showNextPair();
  });
  authorInput.value = localStorage.getItem("author") ?? "";
  authorInput.addEventListener("input", () => localStorage.setItem("author", authorInput.value));
  const heading = h("", h(".inline.baseline", h("h1", "Same owner?"), progress), statusLine);
  const controls = h(
    ".panel.review-controls",
    h(".spread", heading, h(".inline", buttons)),
    canLabel() && h(".label-inputs", authorInput, reasonInput),
  );
  return ["Review", controls, content];
}

/** Renders a text input. Enter leaves it, so that the shortcuts work again. */
function renderTextInput(label) {
  const onkeydown = ({ key, target }) => key === "Enter" && target.blur();
  return h("input", { placeholder: label, "aria-label": label, maxlength: MAX_TEXT_LENGTH, onkeydown });
}

function renderActionButton(key, label, color, onclick) {
  const button = renderButton([label, h("kbd", { "aria-hidden": true }, key.toUpperCase())], onclick, color);
  button.ariaKeyShortcuts = key;
  return button;
}

/** Returns the options of a dialog on what a label of `same` would override, or null if there is nothing. */
function describeOverride({ label_record: label, conflicts }, same) {
  const supersededConflicts = same ? conflicts : [];
  if (!label && !supersededConflicts.length) return null;
  return {
    title: label ? "Replace the existing label?" : "Replace the other partner?",
    content: [
      label && renderLabelDetails(label),
      supersededConflicts.map(renderConflict),
      supersededConflicts.length > 0 &&
        h("p", "An account has one partner on each network, and this label would decide it."),
    ],
    buttonLabel: "Replace",
  };
}

/** Describes the model's probability. That of an overridden pair is the one that its evidence gives. */
function describeProbability({ override, probability, prior, evidence }) {
  if (!override) return `The model says ${formatPercent(probability)} · `;
  if (evidence.every(({ weight }) => weight === null)) return "";
  const logOdds = prior + sum(evidence.map(({ weight }) => weight ?? 0));
  return `The evidence alone says ${formatPercent(1 / (1 + Math.exp(-logOdds)))} · `;
}

function renderLastAction(lastAction) {
  if (!canLabel()) return "This token is read-only, so it cannot label pairs.";
  if (!lastAction) return "A label takes effect at once, and trains the next model.";
  const { description, explanation } = lastAction;
  if (!explanation) return `${description}.`;
  const [name, otherName] = [explanation.account, explanation.other].map((summary) =>
    h("bdi", getDisplayName(summary)),
  );
  return [`${description}: `, name, " and ", otherName];
}

function renderNotice(phase, showNextPair) {
  if (phase === "loading") return [renderPlaceholder(), renderPlaceholder()];
  if (phase === "empty")
    return h(".panel", renderEmptyState("Nothing to review", "Pairs come here when the model is unsure of them."));
  const advice = "One account of this pair was never sent, is inactive, or was erased.";
  return h(
    ".panel",
    renderEmptyState("No such account", advice, h("br"), h("br"), renderButton("Next pair", showNextPair)),
  );
}

function renderReviewItem({ entry, explanation, accounts }) {
  const profiles = accounts.map(({ account, words }) =>
    renderProfile(account, "a", words.length > 0 && renderChips(words.slice(0, MAX_SHOWN_WORDS))),
  );
  return [
    entry.sampled &&
      h(
        "p.inline.muted",
        renderBadge("Random check", "hue-0"),
        "This match was drawn at random. Its label measures precision.",
      ),
    renderExistingLabels(explanation),
    h(".halves", profiles),
    h(".halves", renderEvidencePanels(explanation)),
  ];
}
