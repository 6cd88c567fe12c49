// Components that several pages use.

import { isTransientError } from "./api.js";
import { h } from "./dom.js";
import { capitalize, formatPercent } from "./format.js";
import { buildAccountUrl, getAccountKey, getDisplayName } from "./identifiers.js";

const COLOR_COUNT = 6;
const MIN_SHOWN_CANDIDATES = 3;
const MIN_SHOWN_PROBABILITY = 0.01;
const MAX_SHOWN_LINKS = 8;
const RETRY_DELAY_MS = 2000;
const seenNetworks = [];

/** Returns the CSS class of a network's colour, which is assigned when the network is first seen. */
export function getNetworkColor(network) {
  if (!seenNetworks.includes(network)) seenNetworks.push(network);
  return `hue-${seenNetworks.indexOf(network) % COLOR_COUNT}`;
}

export function renderAvatar(summary) {
  const initials = getDisplayName(summary).match(/(?<![\p{L}\p{M}\p{N}'’])[\p{L}\p{N}]/gu) ?? ["?"];
  const text = initials.slice(0, 2).join("").toUpperCase();
  return h(`span.avatar.${getNetworkColor(summary.network)}`, { "aria-hidden": true }, text);
}

/** Renders an account's avatar, name, network and handle. With an "a" `selector` it links to the account's page. */
export function renderAccount(summary, selector = "a") {
  const handle = summary.handle ? `@${summary.handle.replace(/^@/, "")}` : summary.account;
  const network = h(`bdi.${getNetworkColor(summary.network)}`, summary.network);
  return h(
    `${selector}.account`,
    { href: selector.startsWith("a") ? buildAccountUrl(summary) : null, title: getAccountKey(summary) },
    renderAvatar(summary),
    h(
      "span",
      h("b.truncate", h("bdi", getDisplayName(summary))),
      h("span.truncate.muted.small", network, " · ", h("bdi", handle)),
    ),
  );
}

/** Renders a titled section. `heading` is the title, or the title and a subtitle. */
export function renderPanel(heading, ...children) {
  const [title, subtitle] = [heading].flat();
  const header = h("header.spread", h("h2", title), subtitle && h("span.muted.small", subtitle));
  return h("section.panel", { "aria-label": title }, header, children);
}

/** Renders [name, value] entries as a definition list, omitting those without a value. */
export function renderProperties(entries, selector = "dl.properties") {
  return h(
    selector,
    entries.filter(([, value]) => value).map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

/** Renders a profile. Its links are plain text, as following one would tell its owner who is looking. */
export function renderProfile(summary, headingSelector, ...children) {
  const links = summary.links?.slice(0, MAX_SHOWN_LINKS).map((url) => h("", h("bdi", url)));
  return h(
    "section.panel",
    { "aria-label": `Profile on ${summary.network}` },
    renderAccount(summary, `${headingSelector}.large`),
    summary.bio && h("p.bio", { dir: "auto" }, summary.bio),
    renderProperties(
      [
        ["Id", h("bdi", summary.account)],
        ["Location", summary.location && h("bdi", summary.location)],
        ["Links", links?.length && links],
        ["Discoverable", !summary.discoverable && "No: matched only by a label or by links on both sides"],
      ],
      "dl.properties.left",
    ),
    children,
  );
}

export function renderMeter(fraction, color = "hue-0") {
  return h(`span.meter.${color}`, h("i", { style: { width: `${100 * fraction}%` } }));
}

/** Renders a candidate's probability. It is never 0, though it may have been rounded to that. */
export function renderProbability(probability, color) {
  const text = formatPercent(probability || Number.MIN_VALUE);
  return h("span.probability", renderMeter(probability, color), h("span.number", text));
}

/** Returns the best MIN_SHOWN_CANDIDATES candidates, and any other that reaches MIN_SHOWN_PROBABILITY. */
export function selectTopCandidates(candidates) {
  const ranked = candidates.toSorted((first, second) => second.probability - first.probability);
  return ranked.filter(({ probability }, rank) => rank < MIN_SHOWN_CANDIDATES || probability >= MIN_SHOWN_PROBABILITY);
}

export const renderBadge = (text, color) => h(`span.pill.${color}`, text);

/** Renders whether evidence that cannot be copied from a profile supports a match. */
export function renderCorroboration(isCorroborated) {
  if (isCorroborated) {
    const title = "Evidence that cannot be copied from a public profile supports this match";
    return h("span.pill.good", { title }, "Corroborated");
  }
  return h("span.pill.warn", { title: "It rests on profile fields, which anyone can copy" }, "Not corroborated");
}

export const renderChips = (words) =>
  h(
    "ul.inline",
    words.map((word) => h("li.chip", h("bdi", word))),
  );
export const renderRows = (rows, emptyText) => (rows.length ? h(".rows", rows) : h("p.muted", emptyText));
export const renderPlaceholder = () => h(".loading", { role: "progressbar", "aria-label": "Loading" });
export const renderEmptyState = (title, ...advice) => h(".empty", h("h2", title), h("p", advice));
export const renderButton = (label, onclick, color = "") =>
  h(`button.button.${color}`, { type: "button", onclick }, label);

/** Renders `text` with the parts between backticks as code. */
export const renderCode = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));

/** Renders a message from the server as a sentence. */
export const renderMessage = (message) => renderCode(capitalize(message).replace(/\.?$/, "."));

/** Renders a placeholder, and replaces it with the result of `loadContent`. A transient error is retried. */
export function renderLazily(loadContent) {
  const container = h(".stack", renderPlaceholder());
  const tryLoading = () =>
    loadContent().then(
      (content) => container.replaceChildren(content),
      (error) => {
        container.replaceChildren(h("p.muted", renderMessage(error.message)));
        if (isTransientError(error)) setTimeout(() => container.isConnected && tryLoading(), RETRY_DELAY_MS);
      },
    );
  tryLoading();
  return container;
}
