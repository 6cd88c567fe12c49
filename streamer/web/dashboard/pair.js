// The page of one pair: why it matches, or why not.

import { getJson } from "./api.js";
import { renderTimeline, renderTopicLegend, selectTopTopics } from "./charts.js";
import {
  getNetworkColor,
  renderAccount,
  renderBadge,
  renderCorroboration,
  renderLazily,
  renderPanel,
  renderProbability,
  renderProfile,
  renderRows,
  selectTopCandidates,
} from "./components.js";
import { h, updateChildren } from "./dom.js";
import { renderEvidencePanels } from "./evidence.js";
import { capitalize, formatPercent } from "./format.js";
import {
  buildPairUrl,
  buildReviewUrl,
  getAccountId,
  getAccountKey,
  getOtherAccountId,
  getPairId,
} from "./identifiers.js";
import { renderExistingLabels, renderWithdrawButton } from "./label_controls.js";
import { renderPairHistory } from "./match_history.js";
import { canLabel } from "./session.js";

export async function renderPairPage(query, context) {
  const accountIds = [getAccountId(query), getOtherAccountId(query)];
  const pair = getPairId(...accountIds);
  const summary = h(".stack");
  const profiles = h(".halves");
  const evidence = h(".halves");

  const refresh = async () => {
    const explanation = await getJson("pair", pair);
    const { account, other, label_record: label } = explanation;
    const reviewLink = canLabel() && h("a.button", { href: buildReviewUrl(account, other) }, "Review this pair");
    updateChildren(
      summary,
      h(".panel", h(".spread", renderDecision(explanation), reviewLink)),
      renderExistingLabels(
        explanation,
        label && renderWithdrawButton(label, () => refresh().catch(() => {}), context.signal),
      ),
    );
    updateChildren(profiles, renderProfile(account, "a"), renderProfile(other, "a"));
    const competitors = account.network !== other.network && renderCompetitors(explanation);
    updateChildren(evidence, renderEvidencePanels(explanation), competitors);
  };

  await refresh();
  context.keepCurrent(refresh);
  return [
    "Pair",
    summary,
    profiles,
    evidence,
    renderPanel(
      ["History", "Newest first"],
      renderLazily(() => renderPairHistory(pair, context)),
    ),
    renderPanel(
      "Interests over time",
      renderLazily(() => renderInterests(accountIds)),
    ),
  ];
}

function renderDecision({ account, other, matched, label, probability, reason, corroborated }) {
  const isOneNetwork = account.network === other.network;
  const relation = isOneNetwork ? "duplicates" : "matched";
  return h(
    ".decision",
    h(`p.figure.${matched ? "good" : "muted"}`, formatPercent(probability)),
    h(
      "",
      h(
        ".inline",
        h("h1", matched ? capitalize(relation) : `Not ${relation}`),
        matched && label === null && !isOneNetwork && renderCorroboration(corroborated),
      ),
      h("p.muted", h("bdi", capitalize(reason))),
    ),
  );
}

function renderCompetitors({ account, other, rivals: competitors }) {
  const renderRow = ({ of: contestedKey, account: competitor, probability, matched }) =>
    h(
      "a.row",
      { href: buildPairUrl(contestedKey === getAccountKey(account) ? account : other, competitor) },
      renderAccount(competitor, "span"),
      matched && renderBadge("Matched", "good"),
      renderProbability(probability),
    );
  const rows = selectTopCandidates(competitors).map(renderRow);
  return renderPanel("Competitors", renderRows(rows, "Neither account has another candidate."));
}

async function renderInterests(accountIds) {
  const responses = await Promise.all(accountIds.map((accountId) => getJson("interests", accountId)));
  const timelines = responses.map(({ items }) => items);
  const topics = selectTopTopics(...timelines);
  const columns = accountIds.map(({ network }, index) =>
    h(".stack", h(`h3.${getNetworkColor(network)}`, network), renderTimeline(timelines[index], topics)),
  );
  return h(".stack", renderTopicLegend(topics), h(".halves", columns));
}
