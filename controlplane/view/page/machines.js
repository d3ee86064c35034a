// The boxes of switches and servers.

import { classes, html, nameOf } from "./dom.js";
import { RESOURCES, number } from "./format.js";

const LEAST_WIDTH = 6; // pixels
const percent = (part, whole) => `${whole ? (100 * part) / whole : 0}%`;
const IDLE = { state: "up", used: {}, shared: {}, parts: [], services: [], cpu: 0, mem: 0 };

export const switchIn = (scene, name) => scene.switches.get(name) ?? IDLE;
export const serverIn = (scene, name) => scene.servers.get(name) ?? IDLE;

// A track's length is the switch's capacity against the largest in the cluster.
function bar(view, capacity, held, largest, [key, label, one, of]) {
  const piece = (part) => {
    const faint = view.request && part.request && part.request !== view.request.name;
    const style = {
      "--share": percent(part[key], capacity[key]),
      ...(part.request && { background: view.run.colour(part.request) }),
    };
    const title = `${part.request ? `${part.request} ${part.service}` : "shared"}: ${one(part[key])}`;
    return html("i", { class: classes("part", !part.request && "shared", faint && "faint"), style, title });
  };
  const used = held.used[key] ?? 0;
  const figure =
    view.run.has_machines === false ? of(0, capacity[key]).replace("0/", "?/") : of(used, capacity[key]);
  const pieces = [held.shared, ...held.parts].filter((part) => part[key]).map(piece);
  return html(
    "span",
    { class: classes("bar", !used && "unused", used && used >= capacity[key] && "full") },
    html("span", { class: "label" }, label),
    html("span", { class: "figure" }, capacity[key] ? figure : "none"),
    html("span", { class: "track", style: { "--share": percent(capacity[key], largest[key]) } }, pieces),
  );
}

// `content` is called only if the box is wide enough to show any.
function frame(view, name, box, kind, held, content) {
  const style = {
    left: `${box.x - box.width / 2}px`,
    top: `${box.y - box.height / 2}px`,
    width: `${box.width}px`,
    height: `${box.height}px`,
  };
  const state = { up: "", down: "down" }[held.state] ?? "drained";
  const idle = !held.cpu && !held.services?.length;
  const attributes = {
    class: classes(
      "machine",
      kind,
      idle && "idle",
      state,
      view.held.has(name) && "chosen",
      name === view.machine && "picked",
    ),
    style,
    "data-name": name,
    title: state ? `${name} is ${held.state}` : name,
    tabindex: kind === "server" ? -1 : undefined,
    onclick: () => view.select("machine", name),
  };
  return html(
    "button",
    attributes,
    box.width >= LEAST_WIDTH && html("span", { class: "inside" }, nameOf(name), content()),
  );
}

function drawSwitch(view, name, box, largest) {
  const [held, { capacity }] = [switchIn(view.scene, name), view.run.cluster.switches[name]];
  const bars = () => RESOURCES.map((resource) => bar(view, capacity, held, largest, resource));
  const note = held.state === "up" ? held.services.join(", ") : held.state;
  return frame(view, name, box, "switch", held, () => [
    html("span", { class: "bars" }, bars()),
    html("span", { class: "note" }, note),
  ]);
}

function drawServer(view, name, box) {
  const [held, { cpu }] = [serverIn(view.scene, name), view.run.cluster.servers[name]];
  if (held === IDLE && box.width < LEAST_WIDTH) return null;
  const reserved = {
    class: "reserved",
    style: { width: percent(held.cpu, cpu) },
    title: `${number(held.cpu)} of ${cpu} cores`,
  };
  return frame(view, name, box, "server", held, () => held.cpu > 0 && html("i", reserved));
}

export function drawMachines(view, boxes, near) {
  const { switches, servers } = view.run.cluster;
  const most = (key) => Math.max(...Object.values(switches).map((each) => each.capacity[key]));
  const largest = Object.fromEntries(RESOURCES.map(([key]) => [key, most(key)]));
  const [switchNames, serverNames] = [switches, servers].map((each) => Object.keys(each).filter(near));
  return [
    switchNames.map((name) => drawSwitch(view, name, boxes.get(name), largest)),
    serverNames.map((name) => drawServer(view, name, boxes.get(name))),
  ];
}
