// The footer: the events so far, and a strip of moments to step through.

import { byId, classes, fill, html, show } from "./dom.js";
import { clock, number } from "./format.js";

const EVENTS_SHOWN = 60;
const COLUMNS = 150;
const PLAY_MS = { event: 1500, quiet: 250, simulated: 400 };
// The gravest event of a column gives it its mark.
const KINDS = ["fault", "trouble", "move", "repair", "arrival", "departure"];

let view = null;
let playing = null;

const index = () => view.position ?? view.run.moments.length - 1;

function step(direction) {
  const { moments } = view.run;
  let next =
    view.position === null && view.run.live && direction < 0 ? moments.length - 1 : index() + direction;
  while (moments[next] && !moments[next].events.length && next > 0) next += direction;
  view.goTo(next >= moments.length ? null : Math.max(next, 0));
}

function stop() {
  clearTimeout(playing);
  playing = null;
}

function play(position) {
  const { moments, simulated } = view.run;
  stop();
  if (position >= moments.length) return view.goTo(null);
  playing = setTimeout(
    play,
    PLAY_MS[simulated ? "simulated" : moments[position].events.length ? "event" : "quiet"],
    position + 1,
  );
  view.goTo(position);
}

function drawEvents() {
  const rows = [];
  for (let position = view.past.length - 1; position >= 0 && rows.length < EVENTS_SHOWN; position--) {
    const { at, events } = view.past[position];
    const restarted = position > 0 && view.past[position].first;
    for (const event of restarted
      ? [{ kind: "repair", text: "A new controller took over" }]
      : [...events].reverse()) {
      const onclick = () => {
        stop();
        view.goTo(position);
        if (event.request && event.request !== view.wanted) view.select("request", event.request);
      };
      const attributes = { class: event.kind, "data-position": position, title: event.text, onclick };
      rows.push(
        html(
          "li",
          {},
          html(
            "button",
            attributes,
            html("time", {}, clock(at, view.run.simulated)),
            html("i", {}),
            html("span", {}, event.text),
          ),
        ),
      );
    }
  }
  show(byId("events"), rows.length ? rows : html("li", { class: "quiet" }, "Nothing has happened yet."));
}

function drawStrip() {
  const { moments, simulated } = view.run;
  const activity = (moment) => moment.load.activity ?? 0;
  const most = Math.max(...moments.map(activity));
  const each = Math.ceil(moments.length / COLUMNS);
  const columns = [];
  for (let first = 0; first < moments.length; first += each) {
    const merged = moments.slice(first, first + each);
    const kinds = new Set(merged.flatMap((moment) => moment.events.map((event) => event.kind)));
    const kind = KINDS.slice(0, simulated ? 1 : undefined).find((word) => kinds.has(word));
    const style = {
      "--share": `${most ? Math.round((100 * Math.max(...merged.map(activity))) / most) : 0}%`,
    };
    columns.push(
      html(
        "span",
        { class: classes(kind, first <= index() && index() < first + each && "current"), style },
        kind && html("i", {}),
      ),
    );
  }
  show(byId("moments"), columns);
  fill(byId("position"), {
    max: moments.length - 1,
    "aria-valuetext": clock(view.moment.at, simulated),
  }).value = index();
  const times = [moments[0], view.run.at(null)].map((moment) => clock(moment.at, simulated));
  const scale =
    most > 0 ? `${number(activity(view.moment))} ${simulated ? "jobs running" : "operations/s"}` : "";
  show(
    byId("span"),
    [times[0], scale, times[1]].map((text) => html("span", {}, text)),
  );
}

export function drawTimeline(next) {
  view = next;
  drawEvents();
  drawStrip();
  show(byId("play"), playing ? "Pause" : "Play");
  show(fill(byId("latest"), { "aria-pressed": view.position === null }), view.run.live ? "Live" : "End");
}

const manually = (action) => (event) => {
  if (!view) return;
  stop();
  action(event);
};
byId("back").onclick = manually(() => step(-1));
byId("forward").onclick = manually(() => step(1));
byId("latest").onclick = manually(() => view.goTo(null));
byId("position").oninput = manually((event) => view.goTo(event.target.valueAsNumber));
byId("play").onclick = () =>
  playing
    ? manually(() => view.goTo(view.position))()
    : view && play(view.position === null ? 0 : view.position + 1);
addEventListener("keydown", (event) => {
  const button = { ArrowLeft: "back", ArrowRight: "forward", End: "latest" }[event.key];
  if (button && !(event.target instanceof HTMLInputElement) && !event.altKey && !event.metaKey) {
    event.preventDefault();
    byId(button).click();
  }
});
