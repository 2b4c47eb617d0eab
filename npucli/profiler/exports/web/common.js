"use strict";
// What every view shares. A name reaches the page as a text node or on a canvas, never as markup.

const $ = (id) => document.getElementById(id);
const RUNS = JSON.parse($("data").textContent);
const BOUNDS = {
  cube: "The cube's multiply-adds take longest.",
  vector: "The vector unit's arithmetic takes longest.",
  l1: "Feeding the cube from L1 takes longest.",
  l2: "Moving data between L2 and the cores takes longest.",
  memory: "Moving data to and from device memory takes longest.",
  latency: "No pipe is busy even half of the time: they wait for each other.",
  launch: "Launch and set-up take longer than the work.",
  aicpu: "It runs on the AI CPU.",
  host: "It has no device kernel, and runs on the host's CPU.",
  link: "It exchanges data with other devices.",
};

const state = { run: null, rank: 0, selected: null, search: "", bound: null, type: null };
// Each view is told what changed: "run", "rank", "filter" or "selection".
const views = [];

function update(what, changes) {
  Object.assign(state, changes);
  for (const view of views) view(what);
}

function select(op) {
  update(op.rank === state.rank ? "selection" : "rank", { selected: op, rank: op.rank });
}

const rankOperators = () => state.run.profile.operators.filter((op) => op.rank === state.rank);
const matches = (op) =>
  op.words.includes(state.search) &&
  (state.bound ?? op.bound) === op.bound &&
  (state.type ?? op.type) === op.type;

function element(tag, properties = {}, ...children) {
  const { style, ...rest } = properties;
  const made = Object.assign(document.createElement(tag), rest);
  Object.assign(made.style, style);
  made.append(...children);
  return made;
}

const colour = (bound) => `var(--${bound})`;
const dot = (bound) => element("span", { className: "dot", style: { background: colour(bound) } });
const dim = (text) => element("span", { className: "dim" }, text);

// Parts are pairs of a share from 0 to 1 and a colour's name.
function meter(parts) {
  const pieces = parts.map(([share, name]) =>
    element("span", { style: { width: `${share * 100}%`, background: colour(name) } }));
  return element("div", { className: "meter" }, ...pieces);
}

const totalTime = (ops) => ops.reduce((sum, op) => sum + op.time_ms, 0);
const longest = (ops) => ops.reduce((a, b) => (b.time_ms > a.time_ms ? b : a), ops[0]) ?? null;

// Operators with the same key, the group that takes longest first.
function groups(ops, keyOf) {
  const found = new Map();
  for (const op of ops) {
    const key = keyOf(op);
    if (!found.has(key)) found.set(key, { key, ops: [], time_ms: 0 });
    found.get(key).ops.push(op);
    found.get(key).time_ms += op.time_ms;
  }
  return [...found.values()].sort((a, b) => b.time_ms - a.time_ms);
}

const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const number = (value) => (Math.abs(value) >= 1000 ? WHOLE : THREE_DIGITS).format(value);
const percent = (share) => `${(share * 100).toFixed(share > 0 && share < 0.0995 ? 1 : 0)}%`;
const counted = (count, noun) => `${WHOLE.format(count)} ${noun}${count === 1 ? "" : "s"}`;
const teraflops = (op) => op.flops / op.time_ms / 1e9;

function scaled(value, step, units) {
  let power = 0;
  while (power < units.length - 1 && value >= step ** (power + 1)) power++;
  return `${number(value / step ** power)} ${units[power]}`;
}

const duration = (ms) => scaled(ms * 1e6, 1000, ["ns", "µs", "ms", "s"]);
const between = (ends) => ends.map((end) => duration(end)).join(" to ");
const size = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const energy = (joules) => scaled(joules * 1e6, 1000, ["µJ", "mJ", "J", "kJ"]);
const shape = (tensor) => tensor.shape.join("×") || "scalar";

function showTip(event, title, ...lines) {
  const tip = $("tip");
  tip.replaceChildren(element("b", {}, title), ...lines.map((line) => element("div", {}, line)));
  tip.hidden = false;
  tip.style.left = "0";
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 24))}px`;
  tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 4)}px`;
}

function hideTip() {
  $("tip").hidden = true;
}
