// The header: how the cluster fares, which time is shown, and whether that is still true.

import { byId, html, show } from "./dom.js";
import { clock, counted, number } from "./format.js";
import { tone } from "./requests.js";

function chips({ run, scene }) {
  const counts = new Map(scene.counts);
  const total = [...counts.values()].reduce((sum, n) => sum + n, 0);
  const [noun, well] = run.simulated
    ? ["job", "running"]
    : ["request", counts.has("placed") ? "placed" : "live"];
  const running = (counts.get(well) ?? 0) + (counts.get("degraded") ?? 0);
  counts.delete(well);
  const inState = (machines, state) =>
    [...machines.values()].filter((machine) => machine.state === state).length;
  const marked = (word) =>
    [...scene.requests.values()].filter((request) => request.marks.some((mark) => mark.endsWith(word)))
      .length;
  const cut = [...scene.links.values()].filter((ends) =>
    ends.every((end) => scene.switches.get(end)?.state !== "down"),
  ).length;
  const chip = (n, look, text) => n > 0 && html("span", { class: `chip ${look}` }, text(n));
  const busy = [...scene.switches.values()].filter((each) => each.services.length).length;
  return [
    html("span", {}, `${number(running)} of ${counted(total, noun)} ${well}`),
    run.has_machines !== false &&
      html(
        "span",
        { class: "quiet" },
        `${busy} of ${counted(Object.keys(run.cluster.switches).length, "switch")} in use`,
      ),
    [...counts].map(([word, n]) => chip(n, tone(word), () => `${number(n)} ${word}`)),
    !run.simulated && chip(marked("fell back"), "warn", (n) => `${n} fell back`),
    chip(marked("data lost"), "bad", (n) => `${n} lost data`),
    ["down", "drained", "drained or down"].map((state) =>
      chip(
        inState(scene.switches, state),
        state === "down" ? "bad" : "warn",
        (n) => `${counted(n, "switch")} ${state}`,
      ),
    ),
    chip(inState(scene.servers, "down"), "bad", (n) => `${counted(n, "host")} down`),
    chip(cut, "bad", (n) => `${counted(n, "link")} cut`),
  ];
}

export function drawSummary(view) {
  const { run, moment, position } = view;
  const when = clock(moment.at, run.simulated);
  show(byId("summary"), chips(view));
  show(
    byId("clock"),
    !run.live
      ? `${run.title}, ${when}`
      : position === null
        ? when
        : html("span", { class: "chip past" }, `Looking back at ${when}`),
  );
}

export function drawNotice(run, problem) {
  const last = run?.live ? ` This is how things were at ${clock(run.at(null).at)}.` : "";
  const words = {
    silent: `The controller does not answer.${last} Trying again.`,
    refused: `This address lacks the controller's token.${last} Open the one that “hire page” prints.`,
  };
  const text = words[problem] ?? run?.note;
  document.body.classList.toggle("stale", Boolean(problem));
  byId("notice").hidden = !text;
  show(byId("notice"), text);
}
