// A card for each mirror: how it fares, and what a failover would lose.

import { chart } from "./chart.js";
import { count, element, number, rate, span } from "./text.js";

/** @type {Record<Health, [string, string]>} */
const HEALTH = {
  failed: ["bad", "Failed"],
  stalled: ["bad", "Stalled"],
  degraded: ["warn", "Needs attention"],
  behind: ["warn", "Behind"],
  changing: ["warn", "Changing state"],
  paused: ["warn", "Paused"],
  healthy: ["good", "Healthy"],
  stopped: ["quiet", "Failed over"],
  empty: ["quiet", "No topics"],
};

/** @type {Record<string, string>} */
const SYNCS = { configs: "topic settings", groupOffsets: "group positions", acls: "ACLs" };

/** So many of the topics that are left out show without a click. */
const NAMED_TOPICS = 3;

/** @param {Status} status */
export function cards(status) {
  if (status.mirrors.length > 0) return status.mirrors.map((mirror) => card(mirror, status));
  const command = element("code", {}, "doppel mirror create NAME --source HOST:PORT");
  return [element("section", {}, "This cluster has no mirror. Make one with ", command, ".")];
}

/** @param {Status} status */
export const title = ({ mirrors: [worst] }) => (worst ? `${HEALTH[worst.health][1]} · doppel` : "doppel");

/**
 * @param {Mirror} mirror
 * @param {Status} status
 */
function card(mirror, status) {
  const [tone, health] = HEALTH[mirror.health];
  const states = Object.entries(mirror.states).map(([state, many]) => `${number(many)} ${state}`);
  const facts = [`from ${mirror.bootstrapServers}`, count(mirror.topics, "topic"), ...states];
  const here = status.nodes > 1 ? " on this node" : "";
  return element(
    "section",
    { class: `mirror ${tone}`, "data-mirror": mirror.name },
    element(
      "div",
      { class: "bar" },
      element("h2", {}, mirror.name),
      element("span", { class: "health" }, health),
      element("span", { class: "faint" }, facts.join(" · ")),
    ),
    element(
      "div",
      { class: "panels" },
      element("div", { class: "loss" }, ...loss(mirror, status.at)),
      chart(`Lag${here}`, mirror.history.map((it) => [it.at, it.lag]), (it) => count(it, "record")),
      chart(`Throughput${here}`, mirror.history.map((it) => [it.at, it.bytesPerSec]), rate),
    ),
    element("div", {}, ...errors(mirror).map((it) => element("p", { class: "error" }, it))),
    element("p", { class: "syncs" }, syncAges(mirror, status.at)),
    skipped(mirror),
  );
}

/**
 * @param {Mirror} mirror
 * @param {number} now
 */
function loss({ health, name, loss }, now) {
  const line = (/** @type {string | false} */ text) => text !== false && element("p", {}, text);
  if (health === "stopped") return [line("Its topics are writable here, and nothing more is copied.")];
  if (health === "empty") return [line(`Nothing is protected. Run: doppel mirror start ${name}`)];
  const isKnown = loss.silentSince === null && loss.unknownPartitions === 0 && !loss.hasUnmirrored;
  const records = count(loss.records, "record");
  const figure = isKnown ? records : loss.records > 0 ? `at least ${records}` : "an unknown amount";
  return [
    element("p", { class: "faint" }, "A failover now would lose"),
    element("p", { class: "figure" }, figure),
    line(isKnown && loss.behindMs < 1000 && "as of the source's last answer."),
    line(loss.behindMs >= 1000 && `It has not been caught up for ${span(loss.behindMs)}.`),
    line(
      loss.silentSince !== null &&
        `What the source took in the last ${span(now - loss.silentSince)} is not counted, ` +
          `for ${count(loss.silentPartitions, "partition")}.`,
    ),
    line(loss.silentSince !== null && loss.records === 0 && "The last known lag is 0."),
    line(loss.hasUnmirrored && "Some of what it selects is not mirrored at all."),
    line(loss.unknownPartitions > 0 && `Nothing is known of ${count(loss.unknownPartitions, "partition")}.`),
    line(loss.openTransactions > 0 && `It would abort ${count(loss.openTransactions, "open transaction")}.`),
  ];
}

/** @param {Mirror} mirror */
function errors(mirror) {
  // While the source is away, every sync fails for the one cause. After a failover none runs.
  const failing = ["stalled", "stopped"].includes(mirror.health) ? [] : mirror.syncs.filter((sync) => sync.failing);
  const missed = `The source removed ${count(mirror.missedRecords, "record")} before they were mirrored.`;
  return [
    ...(mirror.errorMessage ? [mirror.errorMessage] : []),
    ...mirror.syncs.flatMap((sync) => (sync.name === "topics" ? sync.skipped.slice(0, NAMED_TOPICS) : [])),
    ...failing.map((sync) => `The sync of ${SYNCS[sync.name] ?? sync.name} fails: ${sync.lastError}`),
    ...(mirror.missedRecords > 0 ? [missed] : []),
  ];
}

/**
 * @param {Mirror} mirror
 * @param {number} now
 */
function syncAges({ syncs, health }, now) {
  const ages = syncs.map(({ name, lastSuccessAt, failing }) => {
    const age = lastSuccessAt === null ? "never" : `${span(now - lastSuccessAt)} ago`;
    return `${SYNCS[name] ?? name} ${age}${failing && health !== "stopped" ? " (failing)" : ""}`;
  });
  return ages.length > 0 && `Last synced: ${ages.join(" · ")}`;
}

/** @param {Mirror} mirror */
function skipped({ syncs }) {
  const notes = syncs.flatMap((sync) => sync.skipped);
  const list = element("ul", {}, ...notes.map((note) => element("li", {}, note)));
  const summary = element("summary", {}, `${count(notes.length, "note")} on what is not synced`);
  return notes.length > 0 && element("details", {}, summary, list);
}
