// The tables of partitions and of shards.

import { element, number, orDash, rate, size, span } from "./text.js";

/**
 * A heading, a class, and what a row has there.
 * @template Row
 * @typedef {[string, string, (row: Row) => import("./text.js").Child]} Column
 */

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 */
function table(columns, rows) {
  const headings = columns.map(([heading, kind]) => element("th", { class: kind, scope: "col" }, heading));
  const cells = (/** @type {Row} */ row) => columns.map(([, kind, of]) => element("td", { class: kind }, of(row)));
  return [
    element("thead", {}, element("tr", {}, ...headings)),
    element("tbody", {}, ...rows.map((row) => element("tr", {}, ...cells(row)))),
  ];
}

/** @param {Partition} partition */
function tone({ state, errorMessage, lag }) {
  if (state === "FAILED" || errorMessage) return "bad";
  if (state === "STOPPED") return "quiet";
  return state === "MIRRORING" && lag !== null ? "good" : "warn";
}

/**
 * @param {Partition} partition
 * @param {number} now
 */
function notes({ errorMessage, missedRanges, damagedRanges, failoverOffset, lag, lastKnownLag, lastFetchAt }, now) {
  const [missed, damaged] = [missedRanges, damagedRanges].map((ranges) =>
    ranges.map(({ from, to }) => `${from}–${to - 1}`).join(", "),
  );
  const wasHeard = lag === null && lastKnownLag !== null && lastFetchAt !== null;
  const all = [
    errorMessage,
    damaged && `damaged offsets ${damaged}`,
    missed && `missed offsets ${missed}`,
    failoverOffset !== null && `failed over at offset ${failoverOffset}`,
    wasHeard && `the lag was ${number(lastKnownLag)}, ${span(now - lastFetchAt)} ago`,
  ];
  return element("div", {}, ...all.map((it, index) => it && element("p", { class: index ? "faint" : "" }, it)));
}

/** @param {Status} status */
export function partitionTable({ partitions, nodes, at }) {
  /** @type {Column<Partition>[]} */
  const columns = [
    ["Mirror", "", (it) => it.mirror],
    ["Partition", "name", (it) => `${it.topic}-${it.partition}`],
    ["State", "", (it) => element("span", { class: `state ${tone(it)}` }, it.state)],
    ["Lag", "number", (it) => orDash(it.lag, number)],
    ["Behind for", "number", (it) => orDash(it.lagMs || null, span)],
    ["Ends at", "number", (it) => orDash(it.destinationOffset, number)],
    nodes > 1 ? ["Node", "number", (it) => orDash(it.leader, String)] : ["Shard", "number", (it) => `${it.shard}`],
    ["Cause and remedy", "prose", (it) => notes(it, at)],
  ];
  return table(columns, partitions.rows);
}

/** @param {number | null} busy */
function load(busy) {
  const meter = element("meter", { value: busy ?? 0, low: 0.7, high: 0.9, optimum: 0, "aria-label": "load" });
  return element("span", {}, meter, orDash(busy, (it) => `${Math.round(it * 100)}%`));
}

/** @param {Status} status */
export function shardTable({ shards }) {
  /** @type {Column<Shard>[]} */
  const columns = [
    ["Shard", "", (it) => `${it.shard}`],
    ["CPU", "", (it) => (it.cpu === null ? "any" : `${it.cpu}`)],
    ["Load", "", (it) => load(it.busy)],
    ["Mirroring", "number", (it) => orDash(it.mirroredBytesPerSec, rate)],
    ["Replicas, internal too", "number", (it) => number(it.replicas)],
    ["Buffers and cache", "number", (it) => `${size(it.poolUsedBytes)} of ${size(it.poolBytes)}`],
    ["Write p99, all time", "number", (it) => orDash(it.writeP99Ms, span)],
    ["Sync p99, all time", "number", (it) => orDash(it.syncP99Ms, span)],
  ];
  return table(columns, shards);
}
