"use strict";
// Names come from users, so they only ever become text nodes and attribute values.

const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7b52ab", "#9a9a00", "#8c564b"];
const BARS = [
  ["stages", (n) => `${n}`],
  ["sram_bytes", (n) => (n < 1e6 ? `${Math.ceil(n / 1e3)}k` : `${+(n / 1e6).toPrecision(2)}M`)],
  ["recirculation", (n) => `${+n.toPrecision(2)}%`],
];
const CARD = { width: 150, height: 128, gap: 14, rowGap: 78 };
const SERVER = { width: 62, height: 36, gap: 8 };
const POLL_MS = 1000;

const hash = () => new URLSearchParams(location.hash.slice(1));
const colours = new Map();
let lastDrawn = "";

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (name === "onclick") element.onclick = value;
    else element.setAttribute(name, value);
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const replace = (id, children) => document.getElementById(id).replaceChildren(...children.flat().filter(Boolean));

async function get(path) {
  const reply = await fetch(path, { headers: { Authorization: `Bearer ${hash().get("token")}` } });
  if (reply.status === 401) throw new Error("Open the address that hire up printed, with its token");
  return reply.ok ? reply.json() : null;
}

// A request keeps its colour while it lives, and a new one takes the least used.
function assignColours(requests) {
  const names = new Set(requests.map((request) => request.name));
  for (const name of colours.keys()) if (!names.has(name)) colours.delete(name);
  const uses = (colour) => [...colours.values()].filter((each) => each === colour).length;
  for (const name of names) {
    if (!colours.has(name)) colours.set(name, COLOURS.reduce((a, b) => (uses(b) < uses(a) ? b : a)));
  }
}

// The centre of each machine: a row for each tier, and the servers below.
function layOut(view) {
  const names = Object.keys(view.switches);
  const rows = ["core", "agg", "tor"].map((tier) => names.filter((name) => view.switches[name].tier === tier));
  const tiers = rows.filter((row) => row.length);
  const servers = Object.keys(view.servers);
  servers.sort((a, b) => names.indexOf(view.servers[a]) - names.indexOf(view.servers[b]));
  const widest = Math.max(...tiers.map((row) => row.length)) * (CARD.width + CARD.gap);
  const width = Math.max(widest, servers.length * (SERVER.width + SERVER.gap), 900);
  const pitch = CARD.height + CARD.rowGap;
  const centres = new Map();
  const spread = (row, y) => row.forEach((name, i) => centres.set(name, { x: ((i + 0.5) * width) / row.length, y }));
  const sideways = view.links.some(([a, b]) => view.switches[a].tier === view.switches[b].tier);
  const top = (sideways ? CARD.rowGap : 6) + CARD.height / 2;
  tiers.forEach((row, i) => spread(row, top + i * pitch));
  const bottom = top + (tiers.length - 1) * pitch + CARD.height / 2 + 56;
  spread(servers, bottom);
  return { centres, width, height: bottom + SERVER.height };
}

function linkShape(view, centres, [a, b]) {
  const [upper, lower] = centres.get(a).y <= centres.get(b).y ? [a, b] : [b, a];
  const [from, to] = [centres.get(upper), centres.get(lower)];
  const half = (name) => (name in view.switches ? CARD.height : SERVER.height) / 2;
  if (from.y !== to.y) return `M${from.x},${from.y + half(upper)} L${to.x},${to.y - half(lower)}`;
  const y = from.y - CARD.height / 2;
  return `M${from.x},${y} Q${(from.x + to.x) / 2},${y - Math.min(Math.abs(from.x - to.x) / 4, 140)} ${to.x},${y}`;
}

function drawLinks(view, centres, chosen) {
  const draw = (link, kind, style = {}) =>
    svg("path", { class: `link ${kind}`, d: linkShape(view, centres, link), fill: "none", style });
  return [
    [...view.links, ...Object.entries(view.servers)].map((link) => draw(link, "")),
    (chosen?.links ?? []).map((link) => draw(link, "chosen", { stroke: colours.get(chosen.name) })),
    view.broken_links.map((link) => draw(link, "broken")),
  ].flat();
}

function drawBar(box, [resource, format], row, chosen) {
  const [left, width, y] = [8, CARD.width - 58, 36 + row * 22];
  const scale = width / (box.capacity[resource] || 1);
  let x = left;
  const parts = [{ ...box.shared, service: "shared context" }, ...box.parts].filter((part) => part[resource]);
  const pieces = parts.map((part) => {
    const faint = chosen && part.request && part.request !== chosen.name;
    const look = part.request
      ? { class: faint ? "part faint" : "part", fill: colours.get(part.request) }
      : { class: "part shared" };
    const title = svg("title", {}, `${part.request ?? ""} ${part.service}: ${format(part[resource])}`);
    const piece = svg("rect", { x, y, width: part[resource] * scale, height: 18, ...look }, title);
    x += part[resource] * scale;
    return piece;
  });
  const used = box.used[resource];
  const figure = used > 0 && svg("text", { class: "figure", x: CARD.width - 6, y: y + 15 }, format(used));
  return [svg("rect", { class: "track", x: left, y, width, height: 18 }), ...pieces, figure];
}

function drawMachine(name, { x, y }, size, kind, colour, ...content) {
  const transform = `translate(${x - size.width / 2} ${y - size.height / 2})`;
  const label = svg("text", { class: "name", x: size.width / 2, y: 25 }, name);
  if (name.length * 13 > size.width) fill(label, { textLength: size.width - 8, lengthAdjust: "spacingAndGlyphs" }, []);
  const style = colour ? { stroke: colour } : {};
  const frame = svg("rect", { class: "box", width: size.width, height: size.height, rx: 6, style });
  return svg("g", { class: colour ? `${kind} chosen` : kind, transform, "data-name": name }, frame, label, ...content);
}

function drawCluster(view, chosen) {
  const { centres, width, height } = layOut(view);
  const held = new Set(Object.values(chosen?.composites ?? {}).flatMap((c) => [...c.switches, ...c.servers]));
  const colourOf = (name) => held.has(name) && colours.get(chosen.name);
  const switches = Object.entries(view.switches).map(([name, box]) => {
    const words = box.state === "up" ? box.services.join(" ") : box.state;
    const note = svg("text", { class: "note", x: CARD.width / 2, y: CARD.height - 9 }, words);
    if (words.length > 17) fill(note, { textLength: CARD.width - 10, lengthAdjust: "spacingAndGlyphs" }, []);
    const bars = BARS.flatMap((bar, row) => drawBar(box, bar, row, chosen));
    return drawMachine(name, centres.get(name), CARD, `switch ${box.state}`, colourOf(name), bars, note);
  });
  const servers = Object.keys(view.servers).map((name) => {
    const kind = view.dead_servers.includes(name) ? "server down" : "server";
    return drawMachine(name, centres.get(name), SERVER, kind, colourOf(name));
  });
  // A large cluster scrolls, since shrinking it further would leave nothing legible.
  const style = { minWidth: `${width * 0.5}px` };
  fill(document.getElementById("cluster"), { viewBox: `0 0 ${width} ${height}`, style }, []);
  replace("cluster", [drawLinks(view, centres, chosen), switches, servers]);
}

function choose(name) {
  const parameters = hash();
  if (parameters.get("request") === name) parameters.delete("request");
  else parameters.set("request", name);
  location.hash = parameters;
}

function drawRequests(requests, chosen) {
  const focused = document.activeElement.dataset.name;
  const rows = requests.map((request) => {
    const flavors = new Set(Object.values(request.composites).map((composite) => composite.implementation));
    if (flavors.size > 1) flavors.delete("server");
    const state = request.state !== "placed" ? request.state : request.live_at ? "unavailable" : "installing";
    const button = html(
      "button",
      { "aria-pressed": request.name === chosen?.name, "data-name": request.name, onclick: () => choose(request.name) },
      html("i", { style: { background: colours.get(request.name) } }),
      html("b", {}, request.name),
      request.live ? html("small", {}, [...flavors].join(", ")) : html("small", { class: "trouble" }, state),
    );
    return html("li", {}, button);
  });
  replace("requests", rows.length ? rows : [html("li", {}, "None yet. Try hire submit.")]);
  [...document.querySelectorAll("#requests button")].find((button) => button.dataset.name === focused)?.focus();
}

function explainComposite([name, composite]) {
  const where = [...new Set([...composite.switches, ...composite.servers])].join(", ");
  const costs = composite.costs.slice(0, 1).map(({ machine, terms }) => {
    const listed = Object.entries(terms).map((term) => term.join(" "));
    return html("small", {}, `Cost on ${machine}: ${listed.join(", ")}`);
  });
  const lacking = composite.alternatives.filter((other) => other.shortage && !composite.switches.length);
  const nearest = lacking.flatMap((other) => other.nearest.filter((near) => near.obstacles.length).slice(0, 3));
  return [
    html("h3", {}, where ? `${name}: ${composite.implementation} on ${where}` : `${name}: not placed`),
    composite.reason && html("p", {}, composite.reason),
    composite.warning && html("p", { class: "trouble" }, composite.warning),
    composite.state_lost && html("p", { class: "trouble" }, "Its data was lost in a failure."),
    ...costs,
    ...nearest.map((near) => html("small", {}, `${near.switch} is ${near.obstacles.join(", ")}`)),
  ];
}

function drawExplanation(chosen, anyRequests) {
  const hint = anyRequests && html("small", {}, "Click a request to see its switches, servers and paths.");
  const reason = chosen?.reason && html("p", { class: "trouble" }, chosen.reason);
  replace("explanation", chosen ? [reason, Object.entries(chosen.composites).flatMap(explainComposite)] : [hint]);
}

function drawRounds(rounds) {
  const most = Math.max(1, ...rounds.map((round) => round.entries_written));
  const marks = { round: "+", departure: "\u2212", repair: "\u21bb " };
  const items = rounds.map((round) =>
    html(
      "li",
      { class: round.kind, title: `${new Date(round.at).toLocaleTimeString()} ${round.kind} ${round.requests}` },
      html("span", {}, round.requests.length ? `${round.entries_written}` : ""),
      html("div", { class: "bar", style: { height: `${(3 * round.entries_written) / most}rem` } }),
      html("b", {}, round.requests.length ? marks[round.kind] + round.requests.join(", ") : `${round.placed} placed`),
      html("span", {}, `${Math.round(round.ms)} ms`),
    ),
  );
  replace("rounds", items);
}

function summarise(view) {
  const boxes = Object.values(view.switches);
  const live = view.requests.filter((request) => request.live).length;
  const busy = boxes.filter((box) => box.services.length).length;
  const down = boxes.filter((box) => box.state === "down").length;
  const requests = `${live} of ${view.requests.length} requests live`;
  return `${requests}, ${busy} of ${boxes.length} switches in use${down ? `, ${down} down` : ""}`;
}

async function refresh() {
  const summary = document.getElementById("summary");
  try {
    const name = hash().get("request");
    const chosen = name && (await get(`/v1/requests/${encodeURIComponent(name)}/explanation`));
    const view = await get("/v1/view");
    summary.className = "";
    summary.textContent = summarise(view);
    const drawing = JSON.stringify([view, chosen]);
    if (drawing === lastDrawn || name !== hash().get("request")) return;
    lastDrawn = drawing;
    assignColours(view.requests);
    drawCluster(view, chosen);
    drawRequests(view.requests, chosen);
    drawExplanation(chosen, view.requests.length > 0);
    drawRounds(view.rounds);
  } catch (error) {
    summary.className = "stale";
    summary.textContent = error instanceof TypeError ? "The controller does not answer" : error.message;
  }
}

async function poll() {
  await refresh();
  setTimeout(poll, POLL_MS);
}

addEventListener("hashchange", refresh);
poll();
