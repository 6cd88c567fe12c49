// Formatting of numbers and times for display.

const COMPACT_FORMAT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const DURATION_UNITS = [
  [86_400, "d"],
  [3600, "h"],
  [60, "min"],
  [1, "s"],
];
const BYTE_UNITS = ["B", "kB", "MB", "GB", "TB"];

export const formatInteger = (number) => Math.round(number).toLocaleString("en");
export const formatCompact = (number) => (number < 10_000 ? formatInteger(number) : COMPACT_FORMAT.format(number));
export const formatCount = (count, singular, plural = `${singular}s`) =>
  `${formatInteger(count)} ${count === 1 ? singular : plural}`;
export const formatSigned = (number) => `${number <= -0.05 ? "−" : "+"}${Math.abs(number).toFixed(1)}`;
export const formatTime = (unixTime) => new Date(unixTime * 1000).toLocaleTimeString("en-GB");
export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
export const formatEvidenceKind = (kind) => capitalize(kind.replaceAll("_", " "));

/** Formats a fraction as a percentage, with all four digits that the API gives. Only exactly 1 gives 100%. */
export function formatPercent(fraction) {
  if (fraction === 0 || fraction === 1) return `${fraction * 100}%`;
  return fraction < 0.0001 ? "<0.01%" : `${Math.min(fraction * 100, 99.99).toFixed(2)}%`;
}

export function formatDateTime(unixTime) {
  return new Date(unixTime * 1000).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });
}

export function formatDate(unixTime) {
  return new Date(unixTime * 1000).toLocaleDateString("en-GB", { dateStyle: "medium", timeZone: "UTC" });
}

export function formatDuration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  const [unitSeconds, unit] = DURATION_UNITS.find(([minSeconds]) => seconds >= minSeconds);
  return `${Math.floor(seconds / unitSeconds)} ${unit}`;
}

export const describeStall = ({ stage, seconds, cause }) =>
  `${capitalize(stage)} has been stalled for ${formatDuration(seconds)}: ${cause}`;

export function formatBytes(byteCount) {
  const exponent = Math.min(BYTE_UNITS.length - 1, Math.floor(Math.log10(byteCount || 1) / 3));
  return `${(byteCount / 1000 ** exponent).toFixed(exponent ? 1 : 0)} ${BYTE_UNITS[exponent]}`;
}
