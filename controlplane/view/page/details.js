// All about the selected request or machine. The sentences are those of `hire explain`.

import { drawAllClients, drawClients } from "./clients.js";
import { drawContainers, drawLogs } from "./containers.js";
import { byId, html, show } from "./dom.js";
import { RESOURCES, clock, counted, number, size } from "./format.js";
import { serverIn, switchIn } from "./machines.js";
import { chip, swatch } from "./requests.js";

const MOVES_SHOWN = 5;
const EVENTS_SHOWN = 6;

const paragraph = (text, look) => html("p", { class: look }, text);
const passage = (label, sentences) =>
  sentences?.length > 0 && [
    paragraph(label, "when"),
    html(
      "ul",
      {},
      sentences.map((each) => html("li", {}, each)),
    ),
  ];

function costs(composite) {
  const lines = (composite.costs ?? []).map(({ machine, terms }) =>
    html(
      "p",
      {},
      `${machine}: ${Object.entries(terms)
        .map((term) => term.join(" "))
        .join(", ")}`,
    ),
  );
  return (
    lines.length > 0 && html("details", { class: "source" }, html("summary", {}, "The policy's costs"), lines)
  );
}

function compositeSection(view, [name, composite]) {
  const key = `${view.request.name}/${name}`;
  const wanted = composite.fell_back_from?.join(" or ");
  const when = composite.placed_at ?? null;
  return html(
    "section",
    {},
    html(
      "h3",
      {},
      name,
      html("span", {}, "where" in composite ? `: ${composite.where ?? "not placed"}` : ""),
    ),
    wanted && paragraph(`It fell back: it could also run as ${wanted}.`, "warning"),
    (composite.troubles ?? []).map((trouble) => paragraph(trouble, "trouble")),
    composite.warning && paragraph(`Beware: ${composite.warning}.`, "warning"),
    !wanted && drawClients(view, key, composite),
    drawContainers(view, key, composite.containers),
    passage(
      when === null ? "When it was placed" : `When it was placed, at ${clock(when, view.run.simulated)}`,
      composite.then,
    ),
    passage("Now", composite.now),
    wanted && drawClients(view, key, composite),
    costs(composite),
  );
}

// What needs telling comes first: trouble, then what has clients or switches, then plain containers.
function interest(view, [name, each]) {
  const signs = [
    each.troubles?.length,
    each.fell_back_from?.length,
    view.moment.load.clients?.[`${view.request.name}/${name}`],
    each.template !== "server",
  ];
  return signs.reduce((score, sign) => 2 * score + Boolean(sign), 0);
}

// Of a simulated job: the sentences of `hire explain --result`.
function story({ run, moment, request }) {
  if (!Object.hasOwn(run.stories ?? {}, request.name)) return null;
  const { summary, events } = run.stories[request.name];
  const latest = events.filter((event) => event.time_ms <= moment.at).slice(-EVENTS_SHOWN);
  return [
    passage("Over the whole run", summary),
    passage(
      "Up to this moment",
      latest.map((event) => `${clock(event.time_ms, true)} ${event.text}.`),
    ),
  ];
}

function heading(view, kind, name, ...more) {
  const close = html(
    "button",
    {
      class: "close",
      "aria-label": "Close",
      "data-name": `${kind} ${name}`,
      onclick: () => view.select(kind, name),
    },
    "×",
  );
  return html(
    "h2",
    {},
    kind === "request" && swatch(view, name),
    html("span", { class: "subject" }, name),
    more,
    close,
  );
}

function requestDetails(view) {
  const { request } = view;
  const composites = Object.entries(request.composites).sort((a, b) => interest(view, b) - interest(view, a));
  const moves = (request.moved ?? []).map(({ at, text }) => `${clock(at, view.run.simulated)} ${text}`);
  const underWay = moves.filter((_, i) => request.moves[i].under_way);
  const { installed } = request;
  return [
    heading(view, "request", request.name, [request.condition, ...request.marks].map(chip)),
    request.reason &&
      !request.cause_told &&
      paragraph(request.reason, request.condition === "placing" ? "" : "trouble"),
    underWay.map((text) => paragraph(text, "moved")),
    story(view),
    composites.map((entry) => compositeSection(view, entry)),
    drawLogs(view),
    moves.length > 0 && html("section", {}, passage("Its latest moves", moves.slice(-MOVES_SHOWN).reverse())),
    request.live &&
      installed &&
      paragraph(
        `Its last change took ${number(installed.ms)} ms and ${number(installed.entries)} table entries.`,
        "source",
      ),
  ];
}

function tenant(view, name, text) {
  const attributes = { class: "tenant", "data-name": name, onclick: () => view.select("request", name) };
  return html("p", {}, html("button", attributes, swatch(view, name), html("b", {}, name)), text);
}

function switchDetails(view, name, { capacity }) {
  const held = switchIn(view.scene, name);
  const [cause, ...technical] = held.reason?.split(": ") ?? [];
  const amounts = (part) =>
    RESOURCES.filter(([key]) => part[key])
      .map(([key, , one]) => one(part[key]))
      .join(", ");
  return [
    heading(view, "machine", name, held.state !== "up" && html("span", { class: "chip bad" }, held.state)),
    held.reason && [paragraph(`${cause}.`, "trouble"), paragraph(technical.join(": "), "source")],
    html(
      "table",
      {},
      RESOURCES.map(([key, label, , of]) =>
        html("tr", {}, html("th", {}, label), html("td", {}, of(held.used[key] ?? 0, capacity[key]))),
      ),
    ),
    amounts(held.shared) &&
      paragraph(`Shared by the instances of ${held.services.join(" and ")}: ${amounts(held.shared)}.`),
    held.parts.map((part) => tenant(view, part.request, ` ${part.service}: ${amounts(part)}`)),
  ];
}

function serverDetails(view, name, server) {
  const held = serverIn(view.scene, name);
  const tenants = [...view.scene.requests.values()].flatMap((request) =>
    Object.entries(request.composites).map(([part, each]) => {
      const count = each.servers.filter((host) => host === name).length;
      return (
        count > 0 &&
        tenant(view, request.name, ` ${part}${view.run.simulated ? "" : `: ${counted(count, "container")}`}`)
      );
    }),
  );
  return [
    heading(view, "machine", name, held.state !== "up" && html("span", { class: "chip bad" }, held.state)),
    paragraph(
      `It hangs from ${server.switch}. Reserved: ${number(held.cpu)} of ${counted(server.cpu, "core")}, and ${size(held.mem)} of ${size(server.mem)}.`,
    ),
    tenants,
  ];
}

function content(view) {
  const { switches, servers } = view.run.cluster;
  if (view.request) return requestDetails(view);
  if (view.machine && view.run.has_machines === false)
    return [heading(view, "machine", view.machine), paragraph(view.run.note)];
  if (view.machine)
    return Object.hasOwn(switches, view.machine)
      ? switchDetails(view, view.machine, switches[view.machine])
      : serverDetails(view, view.machine, servers[view.machine]);
  if (view.wanted)
    return [heading(view, "request", view.wanted), paragraph("It is not here at this time.", "quiet")];
  const share = view.moment.load.inc_time_share ?? null;
  const served =
    share !== null &&
    paragraph(`So far, requests have had ${number(share)}% of the switch time that they wanted.`);
  const hint = `Select a ${view.run.simulated ? "job" : "request"} to see where it runs and why, or a machine to see what it holds.`;
  return view.scene.requests.size > 0 && [paragraph(hint, "source"), served, drawAllClients(view)];
}

let subject = null;

export function drawDetails(view) {
  const details = byId("details");
  const selected = view.wanted ?? view.machine;
  details.parentElement.classList.toggle("selected", Boolean(selected));
  show(details, content(view));
  if (subject !== selected) details.scrollTop = 0;
  subject = selected;
}
