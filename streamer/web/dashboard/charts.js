// The charts. Each also gives its content as text.

import { getNetworkColor, renderAvatar, renderMeter } from "./components.js";
import { createSvgElement, h, updateChildren } from "./dom.js";
import { formatCount, formatDate, formatInteger, sum } from "./format.js";
import { buildAccountUrl, getAccountKey, getDisplayName } from "./identifiers.js";

const MAX_COLORED_TOPICS = 6;

/** Creates an SVG whose coordinates, from 0 to 100, stretch to fill its box. */
function createStretchedSvg(attributes, ...shapes) {
  const defaults = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true };
  return createSvgElement("svg", { ...defaults, ...attributes }, shapes);
}

export function renderSparkline(values) {
  const series = values.length > 1 ? values : [0, 0];
  const maxValue = Math.max(...series, 1);
  const points = series
    .map((value, index) => `${(100 * index) / (series.length - 1)},${97 - (90 * value) / maxValue}`)
    .join(" ");
  return createStretchedSvg(
    { class: "sparkline" },
    createSvgElement("polygon", { points: `0,100 ${points} 100,100` }),
    createSvgElement("polyline", { points }),
  );
}

/** Renders horizontal bars. Each of `items` is [label, value, colour class]. */
export function renderBarChart(items) {
  const maxValue = Math.max(...items.map(([, value]) => value), 1);
  const renderBar = ([label, value, color]) => [
    h("bdi.muted.truncate", label),
    renderMeter(value / maxValue, color),
    h("span.number", formatInteger(value)),
  ];
  return h(".bars", items.map(renderBar));
}

/** Renders two accounts, their neighbours, and a line for each of the `anchorLinks` between those neighbours. */
export function renderAnchorLinks(account, other, anchorLinks) {
  const maxWeight = Math.max(...anchorLinks.map(({ weight }) => weight));
  const renderEdges = (color, getPathAttributes) => {
    const paths = anchorLinks.map((anchorLink, index) =>
      createSvgElement("path", getPathAttributes((100 * (index + 0.5)) / anchorLinks.length, anchorLink)),
    );
    return h(`.edges.${color}`, createStretchedSvg({}, paths));
  };
  const renderNeighbour = (neighbour) =>
    h(
      "li",
      h(
        `a.truncate.${getNetworkColor(neighbour.network)}`,
        { href: buildAccountUrl(neighbour), title: getAccountKey(neighbour) },
        h("bdi", getDisplayName(neighbour)),
      ),
    );
  const renderColumn = (side) =>
    h(
      "ul",
      anchorLinks.map(({ accounts }) => renderNeighbour(accounts[side])),
    );
  return h(
    "figure.friends",
    { "aria-label": "Friends of the one account who are linked to friends of the other" },
    renderAvatar(account),
    renderEdges(getNetworkColor(account.network), (y) => ({ d: `M0 50C50 50 50 ${y} 100 ${y}` })),
    renderColumn(0),
    renderEdges("good", (y, { weight }) => ({
      d: `M0 ${y}H100`,
      style: { strokeWidth: 1 + (3 * weight) / maxWeight },
    })),
    renderColumn(1),
    renderEdges(getNetworkColor(other.network), (y) => ({ d: `M100 50C50 50 50 ${y} 0 ${y}` })),
    renderAvatar(other),
  );
}

/** Returns the topics that get a colour: those with the most entries over all `timelines`. */
export function selectTopTopics(...timelines) {
  const entryCounts = new Map();
  for (const { topics, entries } of timelines.flat()) {
    for (const [topic, share] of Object.entries(topics))
      entryCounts.set(topic, (entryCounts.get(topic) ?? 0) + share * entries);
  }
  const ranked = [...entryCounts.keys()].sort((first, second) => entryCounts.get(second) - entryCounts.get(first));
  return ranked.slice(0, MAX_COLORED_TOPICS);
}

export function renderTopicLegend(topics) {
  const renderItem = (label, color) => h("li", h(`i.swatch.${color}`), h("bdi", label));
  return (
    topics.length > 0 &&
    h(
      "ul.legend.small",
      topics.map((topic, index) => renderItem(topic, `hue-${index}`)),
      renderItem("other topics", "muted"),
    )
  );
}

/** Renders a bar for each period, as high as its entry count and stacked by topic. The arrow keys select a period. */
export function renderTimeline(periods, topics) {
  if (!periods.length) return h("p.muted", "Nothing written within the window.");
  const maxEntryCount = Math.max(...periods.map(({ entries }) => entries));
  const caption = h("figcaption.caption.small", { "aria-live": "polite" });
  let selectedIndex;

  const selectPeriod = (index) => {
    selectedIndex = Math.max(0, Math.min(periods.length - 1, index));
    const { start, end, entries, words } = periods[selectedIndex];
    bars.forEach((bar, barIndex) => bar.classList.toggle("selected", barIndex === selectedIndex));
    const dateRange = start === null ? "Undated" : `${formatDate(start)} to ${formatDate(end - 1)}`;
    updateChildren(
      caption,
      h("span", h("b", dateRange), ` · ${formatCount(entries, "entry", "entries")}`),
      h("p.muted", h("bdi", words.join(", "))),
    );
  };
  const bars = periods.map((period, index) => {
    const shares = topics.map((topic) => period.topics[topic] ?? 0);
    const renderSegment = (share, color) =>
      share > 0.01 && h(`i.${color}`, { style: { height: `${(100 * share * period.entries) / maxEntryCount}%` } });
    return h(
      ".period",
      { onpointerenter: () => selectPeriod(index) },
      shares.map((share, topicIndex) => renderSegment(share, `hue-${topicIndex}`)),
      renderSegment(1 - sum(shares), topics.length ? "muted" : "hue-0"),
    );
  });
  /** Renders an empty bar for each period without entries between `previous` and this one. */
  const renderGap = ({ start, end }, previous) =>
    Array.from({ length: previous?.end == null ? 0 : (start - previous.end) / (end - start) }, () => h(".period"));
  const onkeydown = ({ key }) => selectPeriod(selectedIndex + (key === "ArrowRight") - (key === "ArrowLeft"));
  const chart = h(
    ".periods",
    { tabindex: 0, role: "group", "aria-label": "Entries by period. Use the arrow keys", onkeydown },
    bars.map((bar, index) => [renderGap(periods[index], periods[index - 1]), bar]),
  );
  selectPeriod(periods.length - 1);
  return h("figure.stack", chart, caption);
}
