// Ties the page together: the run, the time that is shown, and what is selected. The selection is in the address.

import { drawDetails } from "./details.js";
import { byId } from "./dom.js";
import { drawMap } from "./map.js";
import { drawRequests } from "./requests.js";
import { follow, hash } from "./source.js";
import { drawNotice, drawSummary } from "./summary.js";
import { drawTimeline } from "./timeline.js";

let run = null;
let position = null;

// `kind` is "request" or "machine". Selecting what is selected lets go of it.
function select(kind, name) {
  const parameters = hash();
  const again = parameters.get(kind) === name;
  parameters.delete("request");
  parameters.delete("machine");
  if (kind && !again) parameters.set(kind, name);
  location.hash = parameters;
}

function goTo(next) {
  position = next;
  draw();
}

// A cluster opens as it is now. A run that is over opens where it had the most requests, since it ends empty.
function opening({ live, moments }) {
  const sizes = moments.map(({ scene }) => [...scene.counts.values()].reduce((sum, n) => sum + n, 0));
  return live ? null : sizes.lastIndexOf(Math.max(...sizes));
}

function draw() {
  if (!run) return;
  const moment = run.at(position);
  const [wanted, machine] = [hash().get("request"), hash().get("machine")];
  const request = moment.scene.requests.get(wanted);
  const view = {
    run,
    position,
    moment,
    scene: moment.scene,
    past: run.upTo(position),
    wanted,
    request,
    machine: [run.cluster.switches, run.cluster.servers].some((known) => Object.hasOwn(known, machine))
      ? machine
      : null,
    held: new Set(
      Object.values(request?.composites ?? {}).flatMap((each) =>
        [...each.switches, ...each.servers].filter((name) => !each.missing_switches?.includes(name)),
      ),
    ),
    select,
    goTo,
  };
  for (const part of [drawSummary, drawDetails, drawRequests, drawTimeline, drawMap]) part(view);
}

addEventListener("hashchange", draw);
addEventListener("keydown", (event) => event.key === "Escape" && select());
byId("filter").oninput = draw;
follow((news, problem) => {
  if (news !== run) position = opening(news);
  run = news;
  drawNotice(run, problem);
  draw();
});
