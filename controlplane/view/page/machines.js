// The boxes of switches and servers.

import { classes, html, nameOf } from "./dom.js";
import { RESOURCES, number } from "./format.js";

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
  const pieces = [held.shared, ...held.parts].filter((part) => part[key]).map(piece);
  return html(
    "span",
    { class: classes("bar", !used && "unused", used && used >= capacity[key] && "full") },
    html("span", { class: "label" }, label),
    html("span", { class: "figure" }, capacity[key] ? of(used, capacity[key]) : "none"),
    html("span", { class: "track", style: { "--share": percent(capacity[key], largest[key]) } }, pieces),
  );
}

function frame(view, name, box, kind, state, ...content) {
  const holds = view.held.has(name);
  const style = {
    left: `${box.x - box.width / 2}px`,
    top: `${box.y - box.height / 2}px`,
    width: `${box.width}px`,
    height: `${box.height}px`,
  };
  const look = classes(
    "machine",
    kind,
    state === "up" ? "" : state === "down" ? "down" : "drained",
    holds && "chosen",
    name === view.machine && "picked",
  );
  const attributes = {
    class: look,
    style,
    "data-name": name,
    title: state === "up" ? name : `${name} is ${state}`,
    tabindex: kind.startsWith("server") ? -1 : undefined,
  };
  return html(
    "button",
    { ...attributes, onclick: () => view.select("machine", name) },
    html("span", { class: "inside" }, content),
  );
}

export function drawMachines(view, boxes) {
  const { switches, servers } = view.run.cluster;
  const largest = Object.fromEntries(
    RESOURCES.map(([key]) => [key, Math.max(...Object.values(switches).map((each) => each.capacity[key]))]),
  );
  const drawSwitch = ([name, { capacity }]) => {
    const held = switchIn(view.scene, name);
    const bars = html(
      "span",
      { class: "bars" },
      RESOURCES.map((resource) => bar(view, capacity, held, largest, resource)),
    );
    const note = html("span", { class: "note" }, held.state === "up" ? held.services.join(", ") : held.state);
    return frame(
      view,
      name,
      boxes.get(name),
      held.services.length ? "switch" : "switch idle",
      held.state,
      nameOf(name),
      bars,
      note,
    );
  };
  const drawServer = ([name, { cpu }]) => {
    const held = serverIn(view.scene, name);
    const reserved =
      held.cpu > 0 &&
      html("i", {
        class: "reserved",
        style: { width: percent(held.cpu, cpu) },
        title: `${number(held.cpu)} of ${cpu} cores`,
      });
    return frame(
      view,
      name,
      boxes.get(name),
      held.cpu ? "server" : "server idle",
      held.state,
      nameOf(name),
      reserved,
    );
  };
  return [Object.entries(switches).map(drawSwitch), Object.entries(servers).map(drawServer)];
}
