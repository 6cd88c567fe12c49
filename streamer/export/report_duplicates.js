// Searches, paginates and renders the groups of duplicates. It follows report.js in one script.
const groups = columns.duplicates ?? [];
const groupSearchTextCache = [];
let filteredGroups = groups;
let groupOffset = 0;

function renderGroup({ network, probability, accounts }) {
  const members = accounts.map(([accountId, handle, name]) => {
    const details = [name && handle, (name || handle) && accountId].filter(Boolean).join(" · ");
    return createElement("li", createElement("bdi", name || handle || accountId), createElement("small", details));
  });
  const heading = createElement("p", `${network} · ${accounts.length} accounts · ${formatProbability(probability)}`);
  return createElement("article", heading, createElement("ul", ...members));
}

function showGroups(offset) {
  groupOffset = offset;
  const pageGroups = filteredGroups.slice(offset, offset + PAGE_SIZE);
  getElement("groups").replaceChildren(...pageGroups.map(renderGroup));
  getElement("group-range").textContent = pageGroups.length ? `${offset + 1}–${offset + pageGroups.length}` : "";
  getElement("previous-groups").disabled = offset === 0;
  getElement("next-groups").disabled = offset + PAGE_SIZE >= filteredGroups.length;
  const totalText = `${groups.length.toLocaleString("en")} ${groups.length === 1 ? "group" : "groups"}`;
  const prefix = filteredGroups.length < groups.length ? `${filteredGroups.length.toLocaleString("en")} of ` : "";
  getElement("group-summary").textContent = prefix + totalText;
}

function filterGroups() {
  const searchTerms = parseSearchTerms(getElement("group-search").value);
  filteredGroups = groups.filter((group, index) => {
    groupSearchTextCache[index] ??= normalizeText(group.accounts.flat().join("\n"));
    return searchTerms.every((term) => groupSearchTextCache[index].includes(term));
  });
  showGroups(0);
}

if (columns.duplicates) {
  const section = getElement("duplicates").content;
  if (allRowIndices.length) document.body.append(section);
  else document.body.prepend(section);
  getElement("group-search").addEventListener("input", filterGroups);
  getElement("previous-groups").addEventListener("click", () => showGroups(groupOffset - PAGE_SIZE));
  getElement("next-groups").addEventListener("click", () => showGroups(groupOffset + PAGE_SIZE));
  showGroups(0);
}
