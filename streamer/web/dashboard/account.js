// The page of one account: its matches, candidates, interests and neighbours.

import { getJson, postJson } from "./api.js";
import { renderTimeline, renderTopicLegend, selectTopTopics } from "./charts.js";
import {
  getNetworkColor,
  renderAccount,
  renderBadge,
  renderButton,
  renderChips,
  renderCorroboration,
  renderEmptyState,
  renderLazily,
  renderPanel,
  renderProbability,
  renderProfile,
  renderRows,
  selectTopCandidates,
} from "./components.js";
import { confirmAction } from "./dialog.js";
import { h, updateChildren } from "./dom.js";
import { renderDuplicatesPanel } from "./duplicates.js";
import { formatCount, formatInteger } from "./format.js";
import {
  buildAccountUrl,
  buildPageUrl,
  buildPairUrl,
  getAccountId,
  getAccountKey,
  getOtherAccountId,
} from "./identifiers.js";
import { renderExcludedMatches } from "./identities.js";
import { createLabelList } from "./labels.js";
import { canErase, canLabel } from "./session.js";

const MAX_SHOWN_NEIGHBOURS = 24;
const LABEL_PAGE_SIZE = 5;

export async function renderAccountPage(query, context) {
  const accountId = getAccountId(query);
  const mainColumn = h(".stack");
  const sidebar = h(".stack");
  let details = await getJson("account", accountId);
  const interests = renderPanel(
    "Interests over time",
    renderLazily(() => renderInterests(accountId)),
  );
  const labels = renderPanel(
    "Labels",
    renderLazily(() => renderLabels(accountId, context)),
  );
  const actions = h(
    ".inline",
    canLabel() && h("a.button", { href: buildPageUrl("link", accountId) }, "Link to another account"),
    canErase() && renderButton("Erase this account", () => confirmErasure(details.account, context.signal), "bad"),
  );

  const updatePage = () => {
    const { account, words, identity, cards: summaries } = details;
    const profile = renderProfile(account, "h1", words.length > 0 && renderChips(words));
    updateChildren(mainColumn, profile, interests, renderNeighbours(details), renderSimilarAccounts(details), labels);
    updateChildren(
      sidebar,
      renderMatches(details),
      identity && renderIdentity(identity, summaries),
      details.duplicates && renderDuplicatesPanel(account, details.duplicates, summaries),
      renderCandidates(details),
      actions,
    );
  };
  updatePage();
  context.keepCurrent(async () => {
    if (!sidebar.isConnected) return; // The notice of an erasure has replaced the page.
    details = await getJson("account", accountId);
    updatePage();
  });
  return ["Account", h(".columns.account-columns", mainColumn, sidebar)];
}

function renderPairRow(account, other, probability, color, badge) {
  const attributes = { href: buildPairUrl(account, other) };
  return h(
    "a.row",
    attributes,
    renderAccount(other, "span"),
    renderProbability(probability, color),
    badge && h(".row-note", badge),
  );
}

function renderMatches({ account, matches, cards: summaries }) {
  const rows = matches.map((match) => {
    const other = summaries[getAccountKey(getOtherAccountId(match))];
    return renderPairRow(account, other, match.probability, "good", !match.corroborated && renderCorroboration(false));
  });
  return renderPanel("Matches", renderRows(rows, "None on any other network."));
}

function renderCandidates({ account, candidates }) {
  const rows = selectTopCandidates(candidates.filter(({ matched }) => !matched)).map((candidate) =>
    renderPairRow(account, candidate.account, candidate.probability),
  );
  return renderPanel("Other candidates", renderRows(rows, "None."));
}

async function renderInterests(accountId) {
  const { items: periods } = await getJson("interests", accountId);
  const topics = selectTopTopics(periods);
  return h(".stack", renderTopicLegend(topics), renderTimeline(periods, topics));
}

async function renderLabels(accountId, context) {
  const renderEmptyList = () => h("p.row.muted", "None.");
  const list = await createLabelList({ query: accountId, renderEmptyList, pageSize: LABEL_PAGE_SIZE }, context);
  return list.element;
}

function renderNeighbours({ neighbours, neighbour_count: totalCount }) {
  const items = neighbours.slice(0, MAX_SHOWN_NEIGHBOURS).map((neighbour) => renderAccount(neighbour));
  return renderPanel(
    ["Neighbours", items.length < totalCount && `${items.length} of ${formatInteger(totalCount)}`],
    items.length ? h(".account-list", items) : h("p.muted", "It follows nobody, and nobody follows it."),
  );
}

function renderSimilarAccounts({ similar, cards: summaries }) {
  const items = similar.map((other) =>
    h("li", renderAccount(summaries[getAccountKey(other)]), h("span.number.muted", other.similarity.toFixed(2))),
  );
  return renderPanel(
    ["Behaves like", "Similarity"],
    items.length ? h("ul.similar", items) : h("p.muted", "Too little is known of its behaviour."),
  );
}

function renderIdentity(identity, summaries) {
  const links = identity.accounts.map((member) =>
    h("a", { href: buildAccountUrl(member) }, renderBadge(member.network, getNetworkColor(member.network))),
  );
  return renderPanel(
    ["Identity", formatCount(links.length, "account")],
    h(".inline", links),
    renderExcludedMatches(identity, summaries),
    h("p.muted.small", identity.id),
  );
}

/** Opens a dialog that sends an erase event for `account` if the user confirms. */
async function confirmErasure(account, signal) {
  const warning =
    "Its profile, entries, follows, labels and matches are deleted for good, " +
    "and later events by it or about it are ignored.";
  const isErased = await confirmAction({
    title: "Erase this account?",
    content: [renderAccount(account, "span"), h("p", warning)],
    buttonLabel: "Erase",
    action: () => postJson("erase", getAccountId(account)),
    signal,
  });
  if (!isErased) return;
  const advice = "The account is forgotten as soon as a worker reads the request.";
  updateChildren(document.querySelector("main"), h(".panel", renderEmptyState("Erasure requested", advice)));
}
