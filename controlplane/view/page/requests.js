// The list of requests.

import { byId, html, nameOf, show } from "./dom.js";
import { number } from "./format.js";

const FILTER_FROM = 10;
const TONES = {
  good: ["live", "placed", "running", "succeeded"],
  warn: ["waiting", "degraded", "recovering", "fell back", "partly fell back"],
  bad: ["rejected", "set aside", "unavailable", "failed", "data lost", "crash-loop"],
};

export const tone = (word) => Object.keys(TONES).find((key) => TONES[key].includes(word)) ?? "plain";
export const chip = (word) => html("span", { class: `chip ${tone(word)}` }, word);
export const swatch = (view, name) =>
  html("i", { class: "swatch", style: { background: view.run.colour(name) } });

// It says the most pressing thing: trouble, or else what it runs as, and its rate.
function row(view, request) {
  const { name, condition, marks } = request;
  const composites = Object.entries(request.composites);
  const flavors = new Set(
    composites.filter(([, each]) => each.switches.length).map(([, each]) => each.implementation),
  );
  const rate = composites.reduce(
    (sum, [part]) => sum + (view.moment.load.clients?.[`${name}/${part}`]?.now.per_second ?? 0),
    0,
  );
  const words = [...(["live", "placed", "running"].includes(condition) ? [] : [condition]), ...marks];
  const attributes = {
    "aria-pressed": request === view.request,
    "data-name": name,
    title: name,
    onclick: () => view.select("request", name),
  };
  return html(
    "button",
    attributes,
    swatch(view, name),
    nameOf(name),
    words.length
      ? words.map(chip)
      : html("small", { class: "flavors" }, [...flavors].join(", ") || (composites.length ? "servers" : "")),
    rate > 0 && html("small", { class: "per-second" }, `${number(rate)}/s`),
  );
}

let revealed = null;

export function drawRequests(view) {
  const [list, filter] = [byId("requests"), byId("filter")];
  const all = [...view.scene.requests.values()];
  const total = [...view.scene.counts.values()].reduce((sum, n) => sum + n, 0);
  const wanted = filter.value.toLowerCase();
  const shown = all.filter((request) =>
    [request.name, request.condition, ...request.marks].join(" ").toLowerCase().includes(wanted),
  );
  const noun = view.run.simulated ? "Jobs" : "Requests";
  filter.hidden = all.length < FILTER_FROM && !wanted;
  show(
    byId("list-title"),
    noun,
    all.length < total && html("small", {}, ` ${all.length} of ${number(total)}`),
  );
  const nothing = all.length
    ? "None matches."
    : view.run.live
      ? "None yet. Try “hire submit”."
      : "None at this time.";
  show(
    list,
    shown.length
      ? shown.map((request) => html("li", {}, row(view, request)))
      : html("li", { class: "quiet" }, nothing),
  );
  const pressed = list.querySelector('[aria-pressed="true"]');
  const selection = pressed && `${view.request.name} ${list.clientHeight}`;
  if (pressed && revealed !== selection) {
    const top = pressed.offsetTop - list.offsetTop;
    list.scrollTop = Math.max(top + pressed.offsetHeight - list.clientHeight, Math.min(list.scrollTop, top));
  }
  revealed = selection;
}
