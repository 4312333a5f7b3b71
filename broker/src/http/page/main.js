// Asks the node for its status every two seconds, and shows it.

import { cards, title } from "./mirrors.js";
import { partitionTable, shardTable } from "./tables.js";
import { number, span, update } from "./text.js";

const INTERVAL_MS = 2000;
/** The node waits up to five seconds for another one. */
const PATIENCE_MS = 10_000;
const TYPING_PAUSE_MS = 150;

const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const filter = /** @type {HTMLInputElement} */ (byId("filter"));

let page = 0;
let timer = 0;
/** Only the answer to the latest question is shown. */
let question = 0;
/** @type {number | null} */
let answeredAt = null;

/** @param {number} delayMs */
function askIn(delayMs) {
  clearTimeout(timer);
  const own = ++question;
  timer = setTimeout(async () => {
    const outcome = await ask();
    if (own !== question) return;
    if (!document.hidden) askIn(INTERVAL_MS);
    if (typeof outcome === "string") showTrouble(outcome);
    else show(outcome);
  }, delayMs);
}

/** @returns {Promise<Status | string>} The status, or why there is none. */
async function ask() {
  const query = new URLSearchParams({ filter: filter.value, page: String(page) });
  try {
    const response = await fetch(`status.json?${query}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
    return response.ok ? await response.json() : `No status: ${(await response.text()).trim()}.`;
  } catch {
    return "The node does not answer.";
  }
}

/** @param {string | null} text */
function notify(text) {
  byId("notice").hidden = text === null;
  update(byId("notice"), [document.createTextNode(text ?? "")]);
}

/**
 * Old figures must not pass for current ones.
 * @param {string} cause
 */
function showTrouble(cause) {
  notify(answeredAt === null ? cause : `${cause} What follows is ${span(Date.now() - answeredAt)} old.`);
  main.classList.add("stale");
  document.title = "No answer · doppel";
}

/** @param {Status} status */
function show(status) {
  answeredAt = Date.now();
  notify(status.unready && `Not ready: ${status.unready}.`);
  main.classList.remove("stale");
  main.hidden = false;
  document.title = title(status);
  const of = status.nodes > 1 ? ` (one of ${status.nodes})` : "";
  const node = `node ${status.nodeId}${of} · cluster ${status.clusterId} · version ${status.version}`;
  update(byId("node"), [document.createTextNode(node)]);
  update(byId("mirrors"), cards(status));
  update(byId("shards"), shardTable(status));
  update(byId("partitions"), partitionTable(status));

  const { matching, pageRows, rows } = status.partitions;
  page = status.partitions.page;
  const [first, last] = [page * pageRows + 1, page * pageRows + rows.length];
  byId("listing").hidden = status.mirrors.length === 0;
  byId("range").textContent = matching ? `${number(first)}–${number(last)} of ${number(matching)}` : "none";
  byId("previous").toggleAttribute("disabled", page === 0);
  byId("next").toggleAttribute("disabled", last >= matching);
}

/**
 * @param {number} wanted
 * @param {number} delayMs
 */
function turnTo(wanted, delayMs) {
  page = Math.max(wanted, 0);
  askIn(delayMs);
}

filter.addEventListener("input", () => turnTo(0, TYPING_PAUSE_MS));
byId("previous").addEventListener("click", () => turnTo(page - 1, 0));
byId("next").addEventListener("click", () => turnTo(page + 1, 0));
// A tab that nobody sees costs the node nothing.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) return;
  main.classList.add("stale");
  askIn(0);
});
askIn(0);
