// Filters, paginates and renders the matches of report.html. The data is columnar: columns[name][rowIndex].
"use strict";
const PAGE_SIZE = 100;
const FULL_WIDTH_WEIGHT = 10; // The match weight, in log-odds, at which a bar has its full width.
const DECLARED_PROBABILITY = 0.999;

const columns = JSON.parse(getElement("data").textContent);
const allRowIndices = columns.probability.map((_, rowIndex) => rowIndex);
const evidenceColumnNames = Object.keys(columns).filter((name) => name.startsWith("evidence_"));
const searchedColumnNames = ["account", "handle", "name", "other_account", "other_handle", "other_name"];
const searchTextCache = [];
const knownCauses = allRowIndices.map(findKnownCause);
let filteredRowIndices = allRowIndices;
let pageOffset = 0;

function getElement(id) {
  return document.getElementById(id);
}

function createElement(tagName, ...children) {
  const element = document.createElement(tagName);
  element.append(...children);
  return element;
}

function formatNetworkPair(rowIndex) {
  return `${columns.network[rowIndex]} / ${columns.other_network[rowIndex]}`;
}

/** Returns `text` in lower case and without diacritics. */
function normalizeText(text) {
  return text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
}

/** Returns the words of a search. A handle matches with or without its "@". */
function parseSearchTerms(text) {
  return normalizeText(text).split(/\s+/).map((term) => term.replace(/^@/, "")).filter(Boolean);
}

/** Formats a probability as the dashboard does, with all four digits of the output files. */
function formatProbability(probability) {
  return probability === 1 ? "100%" : `${(100 * probability).toFixed(2)}%`;
}

/** Returns why a pair is known and not inferred, or "". A label has no evidence, and declared links have no other. */
function findKnownCause(rowIndex) {
  const evidenceNames = evidenceColumnNames.filter((name) => columns[name][rowIndex] !== null).join();
  const probability = columns.probability[rowIndex];
  if (!evidenceNames && probability === 1) return "confirmed by a label";
  const isDeclared = evidenceNames === "evidence_declared" && probability === DECLARED_PROBABILITY;
  return isDeclared ? "links declared on both sides" : "";
}

function getSearchText(rowIndex) {
  searchTextCache[rowIndex] ??= normalizeText(searchedColumnNames.map((name) => columns[name][rowIndex]).join("\n"));
  return searchTextCache[rowIndex];
}

/** `prefix` selects the account of the pair: "" or "other_". */
function renderAccountCell(prefix, rowIndex) {
  const network = columns[`${prefix}network`][rowIndex];
  const accountId = columns[`${prefix}account`][rowIndex];
  const handle = columns[`${prefix}handle`][rowIndex];
  const name = columns[`${prefix}name`][rowIndex];
  const details = [network, name && handle, (name || handle) && accountId].filter(Boolean).join(" · ");
  return createElement("td", createElement("bdi", name || handle || accountId), createElement("small", details));
}

function renderWeight(columnName, weight) {
  const label = createElement("span", columnName.replace("evidence_", "").replaceAll("_", " "));
  const value = createElement("span", (weight > 0 ? "+" : "") + weight.toFixed(1));
  const bar = createElement("i");
  bar.style.width = `${Math.min(Math.abs(weight) / FULL_WIDTH_WEIGHT, 1) * 100}%`;
  const container = createElement("div", label, value, bar);
  container.className = weight < 0 ? "weight negative" : "weight";
  return container;
}

function renderEvidenceCell(rowIndex) {
  if (knownCauses[rowIndex])
    return createElement("td", createElement("mark", "Known"), createElement("small", knownCauses[rowIndex]));
  const weights = evidenceColumnNames
    .filter((name) => columns[name][rowIndex] !== null)
    .map((name) => renderWeight(name, columns[name][rowIndex]));
  const corroboration = columns.corroborated[rowIndex] ? "corroborated" : "not corroborated";
  return createElement("td", ...weights, createElement("small", corroboration));
}

function renderRow(rowIndex) {
  return createElement(
    "tr",
    renderAccountCell("", rowIndex),
    renderAccountCell("other_", rowIndex),
    createElement("td", formatProbability(columns.probability[rowIndex])),
    renderEvidenceCell(rowIndex),
  );
}

function formatSummary() {
  const totalCount = allRowIndices.length;
  const filteredCount = filteredRowIndices.length;
  const totalText = `${totalCount.toLocaleString("en")} ${totalCount === 1 ? "match" : "matches"}`;
  if (filteredCount < totalCount) return `${filteredCount.toLocaleString("en")} of ${totalText}`;
  const knownCount = knownCauses.filter(Boolean).length;
  return knownCount ? `${totalText}: ${knownCount.toLocaleString("en")} known, and listed last` : totalText;
}

function showPage(offset) {
  pageOffset = offset;
  const rowIndices = filteredRowIndices.slice(offset, offset + PAGE_SIZE);
  getElement("rows").replaceChildren(...rowIndices.map(renderRow));
  getElement("page-range").textContent = rowIndices.length ? `${offset + 1}–${offset + rowIndices.length}` : "";
  getElement("previous").disabled = offset === 0;
  getElement("next").disabled = offset + PAGE_SIZE >= filteredRowIndices.length;
  getElement("summary").textContent = formatSummary();
}

function applyFilters() {
  const searchTerms = parseSearchTerms(getElement("search").value);
  const networkPair = getElement("networks").value;
  const minProbability = Math.round(100 * getElement("min-probability").value) / 10_000;
  const requiresCorroboration = getElement("corroborated").checked;
  filteredRowIndices = allRowIndices.filter(
    (rowIndex) =>
      columns.probability[rowIndex] >= minProbability &&
      (!requiresCorroboration || columns.corroborated[rowIndex]) &&
      (!networkPair || formatNetworkPair(rowIndex) === networkPair) &&
      searchTerms.every((term) => getSearchText(rowIndex).includes(term)),
  );
  if (getElement("order").value === "ascending") filteredRowIndices.reverse();
  filteredRowIndices.sort((first, second) => Boolean(knownCauses[first]) - Boolean(knownCauses[second]));
  showPage(0);
}

for (const networkPair of [...new Set(allRowIndices.map(formatNetworkPair))].sort()) {
  getElement("networks").add(new Option(networkPair, networkPair));
}
getElement("filters").addEventListener("input", applyFilters);
getElement("filters").addEventListener("submit", (event) => event.preventDefault());
getElement("previous").addEventListener("click", () => showPage(pageOffset - PAGE_SIZE));
getElement("next").addEventListener("click", () => showPage(pageOffset + PAGE_SIZE));
applyFilters();
